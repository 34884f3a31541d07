// Package servicetest runs the real sandbox lifecycle on the fake runtime, for the tests of the services above it.
// It needs neither root nor a network. Call New inside synctest.Test to control the clock:
//
//	synctest.Test(t, func(t *testing.T) {
//		s := servicetest.New(t)
//		s.Fake.Script("make", fake.Command{Stdout: "done\n", Duration: time.Minute})
//		box := s.Create(model.Settings{})
//		s.Crash()
//		...
//	})
package servicetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/storage/volume"
)

const (
	// Project exists in every new database.
	Project = "default"
	// TotalMemory is the host's until SetTotalMemory.
	TotalMemory = 16 << 30

	totalDisk  = 1 << 40
	overcommit = 20
)

// T is the part of testing.TB that a rapid.T has too.
type T interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Server is a single server's lifecycle, with its data directory and its host.
type Server struct {
	// Stack is replaced, with every store in it, at each Start. It is nil while the server is down.
	*lifecycle.Stack
	// Fake holds the machines, which outlive the Stack.
	Fake *fake.Host
	Dir  string
	// Source is a gVisor template with a tiny root image. The database has no record of it.
	Source model.Source
	// WrapNode, if set, gives the manager another role than that of a single server, from the next Start on.
	WrapNode func(standalone sandbox.Node) sandbox.Node

	t          T
	configure  []func(*lifecycle.Config)
	unpinImage func()

	totalMemory, otherMemory, usedDisk atomic.Int64
}

// New returns a started server with no standby and no pools; configure changes that at each Start.
// When the test ends, it kills all sandboxes and checks that no machine, snapshot or pin is left.
func New(t T, configure ...func(*lifecycle.Config)) *Server {
	t.Helper()
	s := &Server{Fake: fake.NewHost(), t: t, configure: configure}
	s.totalMemory.Store(TotalMemory)
	var err error
	s.Dir, err = os.MkdirTemp("", "servicetest-")
	s.must(err)
	t.Cleanup(func() {
		s.Fake.Close()
		s.must(os.RemoveAll(s.Dir))
	})
	digest, err := fillDataDir(s.Dir)
	s.must(err)
	s.Source = model.Source{
		TemplateID: "base", BuildID: "base-build",
		Spec: model.MachineSpec{Runtime: model.GVisor, Image: digest, Size: sandbox.DefaultSize, User: "user"},
	}
	s.Start()
	t.Cleanup(s.checkForLeaks)
	return s
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("servicetest: %v", err)
	}
}

// Start starts a server that Stop or Abort has ended.
func (s *Server) Start() {
	s.t.Helper()
	ctx := context.Background()
	config := lifecycle.Config{
		Capacity: capacity.NewLedger(s.measure, overcommit),
		Runtimes: s.Fake.Runtimes(), StateDir: s.Fake, Gateway: s.Fake, Fence: machine.NoFence{},
		DefaultLifetime: 5 * time.Minute, MaxLifetime: 24 * time.Hour,
	}
	var err error
	config.DB, err = db.Open(ctx, filepath.Join(s.Dir, db.FileName))
	s.must(err)
	config.Snapshots, err = snapstore.Open(s.Dir)
	s.must(err)
	config.Images, err = image.Open(filepath.Join(s.Dir, imagesDir))
	s.must(err)
	config.Volumes, err = volume.Open(ctx, config.DB, filepath.Join(s.Dir, "volumes"), volume.DefaultSizeMB)
	s.must(err)
	for _, change := range s.configure {
		change(&config)
	}
	s.unpinImage = config.Snapshots.Pin(s.Source.Spec.Image)
	s.Stack = lifecycle.New(ctx, config)
	node := sandbox.Standalone(s.Manager)
	if s.WrapNode != nil {
		node = s.WrapNode(node)
	}
	s.must(s.Manager.Start(ctx, node))
}

// Stop shuts the server down in order, which suspends the running sandboxes.
func (s *Server) Stop() {
	s.Manager.Close()
	s.Abort()
}

// Abort ends the server as SIGKILL would: work under way can change neither a record nor a machine any more.
func (s *Server) Abort() {
	s.must(s.DB.Close())
	s.Fake.Disconnect()
	s.Work.Close()
	s.Stack = nil
}

// Restart is Stop and then Start. Sandboxes resume in the background, so sleep before looking at their machines.
func (s *Server) Restart() { s.Stop(); s.Start() }

// Crash is Abort and then Start, which adopts the running machines.
func (s *Server) Crash() { s.Abort(); s.Start() }

func (s *Server) SetTotalMemory(bytes int64) { s.totalMemory.Store(bytes) }

// SetFreeMemory has other programs take, or give back, enough memory to leave that many bytes free right now.
func (s *Server) SetFreeMemory(bytes int64) {
	s.otherMemory.Store(s.totalMemory.Load() - s.Fake.MemoryUse() - bytes)
}

// SetFreeDisk sets how many bytes of the host's disk seem free. Writes succeed all the same.
func (s *Server) SetFreeDisk(bytes int64) { s.usedDisk.Store(totalDisk - bytes) }

func (s *Server) measure() (total, free capacity.Amount, err error) {
	total = capacity.Amount{Memory: s.totalMemory.Load(), Disk: totalDisk}
	free = capacity.Amount{Memory: max(total.Memory-s.otherMemory.Load()-s.Fake.MemoryUse(), 0), Disk: totalDisk}
	free.Disk -= s.usedDisk.Load()
	return total, free, nil
}

// Create starts a sandbox of Source. A Lifetime of zero is the default.
func (s *Server) Create(settings model.Settings) model.Sandbox {
	s.t.Helper()
	request := sandbox.CreateRequest{Project: Project, Source: s.Source, Settings: settings}
	if settings.Lifetime != 0 {
		request.Timeout = &settings.Lifetime
	}
	created, err := s.Manager.Create(context.Background(), request)
	s.must(err)
	return created
}

// Record returns a sandbox's record from the database, or the zero record if it has ended.
func (s *Server) Record(id string) model.Sandbox {
	s.t.Helper()
	record, err := s.DB.Sandbox(context.Background(), id)
	if !errors.Is(err, db.ErrNotFound) {
		s.must(err)
	}
	return record
}

// Machine returns the machine of a sandbox, which must be running.
func (s *Server) Machine(sandboxID string) *fake.Machine {
	s.t.Helper()
	record := s.Record(sandboxID)
	found := s.Fake.Machine(record.MachineID)
	if found == nil {
		s.t.Fatalf("sandbox %s is %q, and has no machine", sandboxID, record.State)
	}
	return found
}

// Events returns the kind of each event in the log of a sandbox of Project, oldest first.
func (s *Server) Events(sandboxID string) (kinds []string) {
	s.t.Helper()
	log, err := s.DB.Events(context.Background(), Project, sandboxID, time.Unix(0, 0), 1000)
	s.must(err)
	for _, event := range log {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}
