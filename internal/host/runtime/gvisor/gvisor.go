// Package gvisor runs each machine on a gVisor kernel of its own.
package gvisor

import (
	"context"
	"os"
	"sync"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
)

type Config struct {
	// OwnBinary is the Options.Binary of the machines that Boot can start.
	OwnBinary string
	// SmallKernel, unless it is empty, is a program that does gVisor's part of that binary, and starts sooner.
	SmallKernel string
	Boot        BootFunc
	// ShareAbove is how many bytes the clones of one memory must duplicate before the next shares its pages.
	ShareAbove int64
}

// Runtime implements runtime.Runtime.
type Runtime struct {
	stateDir *hostenv.StateDir
	config   Config
	highFD   *os.File
	clones   clones

	mu sync.Mutex
	// smallKernel is nil while OwnBinary must do its work.
	smallKernel *os.File
	// agentImages are by binary. Being unlinked, they need no checksum and no garbage collection.
	agentImages map[string]*os.File
}

// Open returns a runtime that keeps its machines in stateDir.
func Open(stateDir *hostenv.StateDir, config Config) (*Runtime, error) {
	highFD, err := GrowDescriptorTable()
	r := &Runtime{stateDir: stateDir, config: config, highFD: highFD, agentImages: map[string]*os.File{}}
	r.clones.counts, r.clones.shareAbove = map[string]int{}, config.ShareAbove
	// On a full disk, each start tries these again.
	_, _ = r.agentImage(config.OwnBinary)
	r.writeSmallKernel()
	return r, err
}

func (r *Runtime) agentImage(binary string) (*os.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if image := r.agentImages[binary]; image != nil {
		return image, nil
	}
	image, err := os.OpenFile(binary+".agent", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(image.Name()) // The binaries' garbage collection may have been first.
	r.agentImages[binary] = image
	return image, nil
}

func (r *Runtime) Capabilities() runtime.Capabilities {
	return runtime.Capabilities{MemorySnapshots: true}
}

// Check implements runtime.Runtime. A server does not start on a host that cannot run gVisor.
func (r *Runtime) Check(context.Context) error { return nil }

func (r *Runtime) Prepare(context.Context) error { return nil }

func (r *Runtime) Adopt(id string) (runtime.Machine, error) {
	found, err := r.stateDir.Reopen(id)
	if err != nil {
		return nil, err
	}
	m := &machine{Env: found, program: r.programFor(found.Binary), clones: &r.clones}
	if err := m.watch(true); err != nil {
		m.Abandon()
		return nil, err
	}
	m.SetHalted(false)
	return m, nil
}

// Close leaves the machines running.
func (r *Runtime) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, image := range r.agentImages {
		image.Close()
	}
	r.smallKernel.Close()
	return r.highFD.Close()
}
