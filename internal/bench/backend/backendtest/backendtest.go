// Package backendtest provides a package's tests with PostgreSQL and SeaweedFS on a loopback of their own. It needs root.
package backendtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"cubby/internal/bench/backend"
	"cubby/internal/util/ids"
)

const insideVariable = "CUBBY_TEST_OWN_NETWORK"

var (
	loopback = backend.Place{IP: "127.0.0.1", Within: func(work func() error) error { return work() }}
	started  []interface{ Close() error }

	postgres = sync.OnceValues(func() (*backend.Postgres, error) {
		server, err := backend.StartPostgres(context.Background(), loopback)
		started = append(started, server)
		return server, err
	})
	seaweed = sync.OnceValues(func() (*backend.Seaweed, error) {
		server, err := backend.StartSeaweed(context.Background(), loopback)
		started = append(started, server)
		return server, err
	})
)

// Main is a package's TestMain. It runs the tests again in a network namespace that has no way out.
func Main(m *testing.M) {
	if os.Getenv(insideVariable) == "" {
		again := exec.Command("/proc/self/exe", os.Args[1:]...)
		again.Env, again.Stdout, again.Stderr = append(os.Environ(), insideVariable+"=true"), os.Stdout, os.Stderr
		again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if err := again.Run(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err != nil {
		panic(err)
	}
	m.Run()
	for _, server := range started {
		_ = server.Close() // Only a folder could be left.
	}
}

// Postgres returns the shared server, which starts on first use. That first call must not be concurrent.
func Postgres(t testing.TB) *backend.Postgres {
	t.Helper()
	server, err := postgres()
	if err != nil {
		t.Fatal(err)
	}
	return server
}

// Database makes an empty database, and returns its URL.
func Database(t testing.TB) string {
	t.Helper()
	name := "test_" + ids.New()
	if err := Postgres(t).Query(t.Context(), "postgres", "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return Postgres(t).URL(name)
}

// Bucket returns the URL of an empty prefix, and puts the keys in the environment.
func Bucket(t testing.TB) string {
	t.Helper()
	server, err := seaweed()
	if err != nil {
		t.Fatal(err)
	}
	for _, pair := range server.Env() {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	return server.URL(ids.New())
}
