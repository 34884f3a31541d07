package sandbox_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/ids"
)

const (
	project     = servicetest.Project
	standbyTime = 10 * time.Second
	// workFile is where a test's sandbox keeps its work.
	workFile = "/home/user/work"
)

var errInjected = errors.New("an injected failure")

func withStandby(config *lifecycle.Config) { config.StandbyTime = standbyTime }

// withRoomForOne gives the host a disk that can be committed to only one sandbox of the default size.
func withRoomForOne(config *lifecycle.Config) {
	host := capacity.Amount{Memory: servicetest.TotalMemory, Disk: 2 * sandbox.DefaultSize.DiskBytes()}
	config.Capacity = capacity.NewLedger(func() (total, free capacity.Amount, err error) {
		return host, capacity.Amount{Memory: host.Memory, Disk: 2 * host.Disk}, nil
	}, 1)
}

// server adds assertions to a servicetest.Server.
type server struct {
	*servicetest.Server
	t *testing.T
}

// run calls test with a new server, on synctest's clock.
func run(t *testing.T, test func(*testing.T, server), configure ...func(*lifecycle.Config)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, server{servicetest.New(t, configure...), t}) })
}

// settle lets the background work that is due finish.
func settle() {
	time.Sleep(50 * time.Millisecond)
	synctest.Wait()
}

func snapshotRequest(options sandbox.SaveOptions) sandbox.SnapshotRequest {
	id := ids.New()
	return sandbox.SnapshotRequest{SaveOptions: options, BuildID: ids.New(), Tag: "default", TemplateID: id, Name: id}
}

func (s server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// createWithWork returns the id of a sandbox that has "work" in its memory and in workFile.
func (s server) createWithWork(settings model.Settings) string {
	s.t.Helper()
	id := s.Create(settings).ID
	s.Machine(id).SetMemory("work")
	s.Machine(id).WriteFile(workFile, "work")
	return id
}

func (s server) pause(id string) error {
	return s.Manager.Pause(s.t.Context(), project, id, sandbox.PauseRequest{})
}

func (s server) connect(id string) error {
	_, _, err := s.Manager.Connect(s.t.Context(), project, id, sandbox.ConnectRequest{})
	return err
}

// request sends a sandbox one request, as traffic does.
func (s server) request(id string) error {
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	agent, err := s.Manager.Agent(ctx, s.Record(id))
	if err != nil {
		return err
	}
	return agent.Ping(ctx)
}

// wantState takes the empty state for a sandbox that has ended.
func (s server) wantState(id string, want model.State) {
	s.t.Helper()
	if got := s.Record(id).State; got != want {
		s.t.Fatalf("the sandbox is %q, want %q; its log has %v", got, want, s.Events(id))
	}
}

// wantWork checks that a sandbox from createWithWork runs with its file, and with that memory.
func (s server) wantWork(id, memory string) {
	s.t.Helper()
	on := s.Machine(id)
	if file, _ := on.File(workFile); file != "work" || on.Memory() != memory || on.IsHalted() {
		s.t.Fatalf("the file is %q and the memory %q, want %q; halted: %v", file, on.Memory(), memory, on.IsHalted())
	}
}

func (s server) wantEvents(id string, want ...string) {
	s.t.Helper()
	if got := s.Events(id); !slices.Equal(got, want) {
		s.t.Fatalf("the log has %v, want %v", got, want)
	}
}

func (s server) wantMachines(want int) {
	s.t.Helper()
	if got := len(s.Fake.Machines()); got != want {
		s.t.Fatalf("the host has %d machines, want %d", got, want)
	}
}
