// Package microvm runs each machine on a Linux kernel of its own, in a virtual
// machine. The host never reads such a machine's disk: its agent does.
package microvm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	goruntime "runtime"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/link"
	"cubby/internal/host/runtime/microvm/qemu"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/model"
	"cubby/internal/storage/blockdev"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

// DirName is the runtime's folder in a data directory. All that it holds can be made again.
const DirName = "microvm"

var monitor vmm.Monitor = qemu.Monitor{}

type Config struct {
	Dir string
	// AllowEmulation lets machines run in software where KVM does not work.
	AllowEmulation bool
	// Kernel returns the path of the disk vmlayout.Modules, fetching it if need be.
	Kernel func(context.Context) (string, error)
}

type Runtime struct {
	Config
	stateDir *hostenv.StateDir

	// work runs what several starts wait for, so that no single start can cancel it.
	work   *workgroup.Group
	shared singleflight.Group
	assets atomic.Pointer[bootAssets]
}

// bootAssets is the result of Prepare.
type bootAssets struct {
	modules string
	// noKVM is why the probe failed, if it did.
	noKVM error
}

func Open(stateDir *hostenv.StateDir, config Config) (*Runtime, error) {
	r := &Runtime{Config: config, stateDir: stateDir, work: workgroup.New(context.Background())}
	// Running machines keep their agent disks open.
	return r, os.RemoveAll(filepath.Join(config.Dir, agentsDir))
}

func (r *Runtime) Capabilities() runtime.Capabilities {
	return runtime.Capabilities{MemorySnapshots: true, SharesNeedBoot: true, LateWrites: true}
}

// CheckHost returns an error that says what the host lacks for microVMs, KVM aside, and how to fix that.
func CheckHost() error {
	if goruntime.GOARCH != "amd64" {
		return errors.New("it needs an x86-64 processor")
	}
	var noTap error
	if unix.Access(link.TapControl, unix.W_OK) != nil {
		noTap = fmt.Errorf("the host has no %s: run `modprobe tun`", link.TapControl)
	}
	return errors.Join(monitor.Check(), blockdev.CheckFormatter(), noTap)
}

// Check implements runtime.Runtime. Until Prepare has booted a kernel, it trusts a KVM that opens.
func (r *Runtime) Check(context.Context) error {
	if err := CheckHost(); err != nil {
		return unavailable(err)
	}
	if r.AllowEmulation {
		return nil
	}
	noKVM := CheckKVM()
	if assets := r.assets.Load(); assets != nil {
		noKVM = assets.noKVM
	}
	if noKVM != nil {
		return unavailable(fmt.Errorf("%w. Use a host with KVM, or start the server with --allow-emulation, "+
			"which is slow and no hardware boundary", noKVM))
	}
	return nil
}

func unavailable(cause error) error {
	return runtime.Unavailable(model.MicroVM, cause)
}

func (r *Runtime) Prepare(ctx context.Context) error {
	if err := r.Check(ctx); err != nil || r.assets.Load() != nil {
		return err
	}
	if err := r.once(ctx, "kit", r.fetchAssets); err != nil {
		return err
	}
	return r.Check(ctx)
}

func (r *Runtime) fetchAssets(ctx context.Context) error {
	if r.assets.Load() != nil {
		return nil
	}
	modules, err := r.Kernel(ctx)
	if err == nil {
		err = unpackBootFiles(modules, BootDir(r.Dir))
	}
	if err != nil {
		return apierr.New(apierr.Failed, "the kernel for microVMs could not be fetched: %w", err)
	}
	noKVM := ProbeKVM(ctx, BootDir(r.Dir))
	if noKVM != nil && r.AllowEmulation {
		slog.Warn("microVMs run in software, which is slow and no hardware boundary", "cause", noKVM)
	}
	r.assets.Store(&bootAssets{modules, noKVM})
	return nil
}

// once shares work among concurrent callers, and lets it finish even if they are cancelled.
func (r *Runtime) once(ctx context.Context, key string, work func(context.Context) error) error {
	select {
	case result := <-r.shared.DoChan(key, func() (any, error) { return nil, r.work.Do(context.Background(), work) }):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *Runtime) Adopt(id string) (runtime.Machine, error) {
	env, err := r.stateDir.Reopen(id)
	if err != nil {
		return nil, err
	}
	m := newMachine(env)
	if err = m.ReadJSON(configFile, &m.config); err == nil {
		err = m.Watch(m.Cause)
	}
	if err != nil {
		m.Abandon()
		return nil, err
	}
	m.SetHalted(false)
	// The previous server may have died in the middle of a save.
	m.saving <- struct{}{}
	go m.resume()
	go m.watchMemoryKills()
	go m.watchForStalls()
	return m, nil
}

// Close leaves the machines running.
func (r *Runtime) Close() error {
	r.work.Close()
	return nil
}
