package runsc

import (
	"errors"
	"fmt"
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/checkpoint"
	"gvisor.dev/gvisor/pkg/sentry/fsimpl/gofer"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/proto/agentapi"
)

// Only volumes need a gofer, gVisor's file server, so a machine gets one with its first volume. runsc makes
// mounts only at a boot. This file makes that one later, as runsc would, so that runsc can save and restore it.

var goferMountConf = specutils.GoferMountConf{Lower: specutils.Lisafs, Upper: specutils.NoOverlay}

func (k *kernelProcess) StartGofer() (pid int, conn *os.File, err error) {
	cmd := newCommand("runsc-gofer", k.options.Dir)
	defer cmd.closeFiles()
	cmd.Path = k.options.Binary
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	cmd.addLog()
	mounts := specutils.GoferMountConfFlags{{Lower: specutils.Erofs, Upper: specutils.NoOverlay}, goferMountConf}
	cmd.Args = append(cmd.Args, "gofer", "--bundle="+k.options.Dir, "--gofer-mount-confs="+mounts.String())
	spec := newSpec(k.options.Size)
	spec.Mounts = []specs.Mount{volumesMount(k.options.Dir)}
	cmd.donate("spec-fd", cmd.own(specFile(spec)))
	cmd.donate("mounts-fd", cmd.own(os.OpenFile(os.DevNull, os.O_WRONLY, 0)))
	// A gofer calls its starter only about a mount that it may not open itself.
	calls, unanswered := cmd.socketPair(unix.SOCK_STREAM)
	unanswered.Close()
	cmd.donate("rpc-fd", calls)
	served, conn := cmd.socketPair(unix.SOCK_STREAM)
	cmd.donate("io-fds", served)
	if pid, err = cmd.start(k.options, func() error { return nil }); err != nil {
		conn.Close()
		return 0, nil, err
	}
	return pid, conn, nil
}

// wrapMountVolumes adds agentapi.MountVolumesOption to prctl. It does nothing unless the host has sent a connection.
func wrapMountVolumes(prctl kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		if args[0].Int() != agentapi.MountVolumesOption || !isAgent(t) {
			return prctl(t, number, args)
		}
		// The seccomp filter allows only these flags.
		_, conns, err := receive(unix.MSG_DONTWAIT | unix.MSG_TRUNC)
		if errors.Is(err, unix.EAGAIN) || err == nil && len(conns) == 0 {
			return 0, nil, nil
		}
		if err == nil {
			err = mountVolumes(t, conns[0])
		}
		if err != nil {
			fail(fmt.Errorf("mounting the volumes: %w", err))
		}
		return 0, nil, nil
	}
}

func mountVolumes(t *kernel.Task, conn int) error {
	root := t.FSContext().RootDirectory()
	defer root.DecRef(t)
	// A restore finds the connection to the next gofer by this id.
	id := checkpoint.ResourceID{ContainerName: t.Kernel().ContainerName(t.ContainerID()), Path: agentapi.VolumesDir}
	options := &vfs.MountOptions{GetFilesystemOptions: vfs.GetFilesystemOptions{
		InternalMount: true,
		Data:          fmt.Sprintf("trans=fd,rfdno=%d,wfdno=%[1]d,cache=remote_revalidating,disable_fifo_open", conn),
		InternalData:  gofer.InternalFilesystemOptions{UniqueID: id},
	}}
	_, err := t.Kernel().VFS().MountAt(t, superuser(t), "", beneath(root, agentapi.VolumesDir), gofer.Name, options)
	return err
}
