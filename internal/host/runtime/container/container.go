// Package container runs each machine under runc, on the host's own kernel.
// Cubby makes its mounts, cgroup and network; runc confines the process.
package container

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
	"cubby/internal/storage/blockdev"
)

type Runtime struct {
	stateDir *hostenv.StateDir
	images   imageDevices
	poller   blockdev.Poller
	watchdog watchdog
}

func New(stateDir *hostenv.StateDir) *Runtime { return &Runtime{stateDir: stateDir} }

func (r *Runtime) Capabilities() runtime.Capabilities { return runtime.Capabilities{LateWrites: true} }

func (r *Runtime) Check(context.Context) error {
	if err := CheckHost(); err != nil {
		return runtime.Unavailable(model.Container, err)
	}
	return nil
}

func (r *Runtime) Prepare(ctx context.Context) error { return r.Check(ctx) }

// CheckHost returns an error that says what the host lacks for containers, and how to fix that.
func CheckHost() error {
	_, err := findRunc()
	return errors.Join(err, blockdev.CheckFormatter(), blockdev.CheckLoops(), blockdev.CheckThin(), checkKernel())
}

func findRunc() (string, error) {
	for _, name := range []string{"runc", "/usr/sbin/runc"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("runc is missing: run `sudo apt-get install runc`")
}

var checkKernel = sync.OnceValue(func() error {
	var system unix.Utsname
	var major, minor int
	if err := unix.Uname(&system); err != nil {
		return err
	}
	release := unix.ByteSliceToString(system.Release[:])
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && major*1000+minor < 5019 {
		return fmt.Errorf("Linux %s cannot map the ids of an overlay's layers: upgrade to 5.19 or later", release)
	}
	for _, kind := range []string{"erofs", "overlay", "ext4"} {
		// This loads the module, if there is one.
		fd, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
		if err != nil {
			return fmt.Errorf("the kernel cannot mount %s (%w): as root, run `modprobe %[1]s`, and start Cubby again", kind, err)
		}
		_ = unix.Close(fd)
	}
	own, err := cgroup.Own()
	if err != nil {
		return err
	}
	return own.CheckFreezer()
})

func (r *Runtime) Adopt(id string) (runtime.Machine, error) {
	env, err := r.stateDir.Reopen(id)
	if err != nil {
		return nil, err
	}
	m := r.newMachine(env)
	if err = m.ReadJSON(idsFile, &m.ids); err == nil {
		err = m.watch()
	}
	if err != nil {
		m.Abandon()
		return nil, err
	}
	m.SetHalted(false)
	return m, nil
}

func (r *Runtime) newMachine(env *hostenv.Env) *machine {
	return &machine{Env: env, shares: runtime.Shares{}, poller: &r.poller, watchdog: &r.watchdog, stopDiskWatcher: func() {}}
}

// Close leaves the machines running.
func (r *Runtime) Close() error {
	r.images.closeAll()
	r.watchdog.handOver()
	return nil
}
