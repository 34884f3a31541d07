// Package gvisor runs each machine on a gVisor kernel of its own.
package gvisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"syscall"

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

func (r *Runtime) writeSmallKernel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.smallKernel != nil || r.config.SmallKernel == "" {
		return
	}
	var err error
	if r.smallKernel, err = writeProgram(r.config.OwnBinary+".gvisor", r.config.SmallKernel); err != nil {
		slog.Warn("cannot write the small build of gVisor, without which sandboxes start more slowly", "error", err)
	}
}

// programFor returns the path of the program that is the kernel and the driver of a binary's machines.
func (r *Runtime) programFor(binary string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.smallKernel == nil || binary != r.config.OwnBinary {
		return binary
	}
	// A child may have reused the number by the time that it executes, so this is not /proc/self.
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), r.smallKernel.Fd())
}

// writeProgram returns an unlinked, executable file, which needs no checksum and no garbage collection.
func writeProgram(path, content string) (*os.File, error) {
	// Linux does not execute a file that is open for writing, as it would be in a child that started meanwhile.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	written, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o555)
	if err != nil {
		return nil, err
	}
	defer written.Close()
	defer os.Remove(path)
	_, err = written.WriteString(content)
	// The user nobody executes it, whatever the umask.
	if err := errors.Join(err, written.Chmod(0o555), written.Sync()); err != nil {
		return nil, err
	}
	return os.Open(path)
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
