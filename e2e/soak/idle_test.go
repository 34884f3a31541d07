//go:build soak

package soak

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"cubby/e2e/harness"
)

const defaultPoolSize = 2

// idleUsage is what a server holds when it has only its pool.
type idleUsage struct {
	harness.Resources
	goroutines, heapMB float64
}

var (
	randomID = regexp.MustCompile(`\b[a-z0-9]{20}\b`)
	// These are kept on purpose until they are old, or are empty folders made on first use.
	// The descriptor of an image that is mounted for containers reads as the root.
	cached = regexp.MustCompile(`^/$|/snapshots/cache-|/images/.*\.(tar|recipe\.json)$|/blobs(/tasks(/default)?)?$`)
)

func (s *soak) measure() idleUsage {
	s.api.Close()
	held := s.server.Resources()
	held.Files = slices.DeleteFunc(held.Files, cached.MatchString)
	held.Descriptors = slices.DeleteFunc(held.Descriptors, cached.MatchString)
	for _, names := range [][]string{held.Files, held.Cgroups, held.Mounts, held.Descriptors} {
		for i := range names {
			names[i] = randomID.ReplaceAllString(names[i], "ID")
		}
		slices.Sort(names)
	}
	return idleUsage{held, s.metric("go_goroutines"), s.metric("go_memstats_heap_inuse_bytes") / (1 << 20)}
}

// metric returns 0 if the server is down.
func (s *soak) metric(name string) float64 {
	reply, err := s.server.Try(http.MethodGet, "/metrics", nil)
	if err != nil {
		return 0
	}
	_, after, _ := strings.Cut(string(reply.Body), "\n"+name+" ")
	text, _, _ := strings.Cut(after, "\n")
	value, err := strconv.ParseFloat(text, 64)
	harness.Must(s.t, err)
	return value
}

// idleAfterWarmUp uses each runtime first, so that whatever is made on first use exists.
func (s *soak) idleAfterWarmUp() (now idleUsage) {
	for _, runtime := range []string{"gvisor", "container"} {
		sandbox := s.server.Create(s.t, harness.JSON{"runtime": runtime, "fresh": true})
		sandbox.Run(s.t, "true")
		sandbox.Kill(s.t)
	}
	harness.Eventually(s.t, func() error {
		earlier := s.measure()
		time.Sleep(3 * time.Second)
		if now = s.measure(); !cmp.Equal(earlier.Resources, now.Resources) {
			return fmt.Errorf("the server has not come to rest: %+v", now)
		}
		return nil
	})
	return now
}

// awaitSmallPools waits until the pools have forgotten the load, and only base's is left.
func (s *soak) awaitSmallPools() {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		pools, err := s.api.Pools(s.t.Context())
		harness.Must(s.t, err)
		machines, _ := filepath.Glob(filepath.Join(s.server.DataDir, "machines", "*"))
		if len(pools) == 1 && pools[0].Target <= defaultPoolSize && !slices.ContainsFunc(machines, harness.IsSpare) {
			return
		}
	}
}

// awaitIdle allows for garbage that is not yet collected, and for the goroutines of the database's idle connections.
func (s *soak) awaitIdle(began idleUsage) {
	s.awaitSmallPools()
	var now idleUsage
	harness.Eventually(s.t, func() error {
		now = s.measure()
		if difference := cmp.Diff(began.Resources, now.Resources); difference != "" {
			return fmt.Errorf("the server holds (-before +now):\n%s", difference)
		}
		if now.goroutines > began.goroutines+5 || now.heapMB > 2*began.heapMB+32 {
			return fmt.Errorf("the server has %.0f goroutines and %.0f MB of heap, and had %.0f and %.0f", now.goroutines,
				now.heapMB, began.goroutines, began.heapMB)
		}
		return nil
	})
	s.t.Logf("at rest: %.0f goroutines and %.0f MB of heap, from %.0f and %.0f", now.goroutines, now.heapMB,
		began.goroutines, began.heapMB)
}
