//go:build soak

// Package soak puts a server under mixed load and faults, and checks it against a model of what it acknowledged.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/internal/client"
	"cubby/internal/util/crashpoint"
)

var (
	seed     = flag.Uint64("seed", 1, "what each client and fault draws its choices from")
	duration = flag.Duration("duration", 20*time.Minute, "how long the load lasts")
	clients  = flag.Int("clients", 50, "how many clients there are")
	reasons  = flag.Bool("reasons", false, "also count refusals by their messages")
)

// standbyTime is the default of --pause-linger, which the harness would turn off.
const standbyTime = 10 * time.Second

// sleepAfter is short enough for a client to wait out.
const sleepAfter = 5 * time.Second

// soak is what the clients and the faults share.
type soak struct {
	t      *testing.T
	server *harness.Server
	api    *client.Client
	disk   string
	memory *harness.MemoryLimit
	points string
	// abort ends the load early, once something is wrong.
	abort func()
	// tasksEnded shows that the queue of tasks moves.
	tasksEnded atomic.Int64

	activeFaults
	counters
}

func TestSoak(t *testing.T) {
	s := &soak{t: t, disk: mountDisk(t), memory: harness.LimitMemory(t, hostMemoryMB()), points: t.TempDir()}
	s.server = harness.Start(t, harness.Options{
		Disk: s.disk, Prefix: s.memory.Prefix, Env: []string{crashpoint.Variable + "=" + s.points},
		Flags: []string{"--pause-linger=" + standbyTime.String(), "--sleep-after=" + sleepAfter.String(), "--share-memory-mb=0"},
	})
	var err error
	s.api, err = client.New(s.server.URL, harness.APIKey)
	harness.Must(t, err)
	began := s.idleAfterWarmUp()

	load, stop := context.WithTimeout(t.Context(), *duration)
	s.abort = stop
	var actors sync.WaitGroup
	// Also after a fatal error, since no client may outlive the test.
	defer actors.Wait()
	defer stop()
	for i := range *clients {
		actors.Go(func() { newActor(s, i).run(load) })
	}
	s.causeFaults(load, rand.New(rand.NewPCG(*seed, 1<<32)))
	actors.Wait()

	for what, words := range map[string]string{
		"sandboxes saved for the host's memory": "Saved to disk, since the host is short of memory",
		"commands killed for the host's memory": "The host is out of memory",
	} {
		t.Logf("%d %s", strings.Count(s.server.Log(), words), what)
	}
	t.Log("\n" + s.counters.String())
	if !t.Failed() {
		s.awaitIdle(began)
	}
}
