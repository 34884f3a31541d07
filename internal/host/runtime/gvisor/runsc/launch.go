package runsc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/hostos"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/gvisor/runsc/early"
	"cubby/internal/host/runtime/hostenv"
)

// This file does what runsc's sandbox.New does, with the same user, namespaces and capabilities. The
// server cannot call that: it works on the process's own descriptors, and leaves sockets inheritable.

const (
	nobody = 65534
	// controlSocket, in the machine's directory, is where drivers reach the kernel.
	controlSocket = "control.sock"
	// maxReply bounds what is read from a kernel, in which the guest may already run.
	maxReply = 8 << 10
)

// The first descriptors of a kernel that Boot has started.
const (
	// channelFD receives a startMessage, and later perhaps a connection to a gofer.
	channelFD = 3 + iota
	// controlFD is connected to the kernel's own control socket.
	controlFD
	packetFD
	// imageFD and volumesFD are placeholders until the startMessage. gVisor uses neither before.
	imageFD
	agentFD
	volumesFD
)

// kernelProcess implements gvisor.Kernel.
type kernelProcess struct {
	options gvisor.BootOptions
	pid     int
	channel *net.UnixConn

	// leastShared is 0 unless the pages are to be shared.
	leastShared int64
	// releaseCopy is nil unless Start has opened a pageCopy.
	releaseCopy func()
}

// Boot is a gvisor.BootFunc.
func Boot(options gvisor.BootOptions) (gvisor.Kernel, error) {
	cmd := newCommand("runsc-sandbox", options.Dir)
	defer cmd.closeFiles()
	theirs, channel := cmd.socketPair(unix.SOCK_SEQPACKET)
	conn, err := net.FileConn(cmd.own(channel, nil))
	if err != nil {
		return nil, errors.Join(cmd.err, err)
	}
	cmd.inherit(theirs)
	listener, control, err := listenAndConnect(options.Dir)
	cmd.own(listener, err)
	cmd.inherit(cmd.own(control, nil))
	cmd.inherit(nil) // The packet socket is opened in the guest's network namespace.
	cmd.execute(options.Binary)
	cmd.inherit(cmd.own(openAgentImage(options.AgentImage, options.Binary)))
	cmd.inherit(cmd.own(os.Open(os.DevNull)))
	cmd.addLog()

	root := specutils.GoferMountConf{
		Lower: specutils.Erofs, Upper: specutils.AnonOverlay, Size: fmt.Sprintf("%dm", options.Size.DiskMB),
	}
	mounts := specutils.GoferMountConfFlags{root, {Lower: specutils.Erofs, Upper: specutils.NoOverlay}}
	spec, files := newSpec(options.Size, agentMount, noVolumesMount), fmt.Sprintf("%d,%d", imageFD, agentFD)
	if options.Restores {
		// gVisor ignores this mount unless the saved memory has it.
		spec, files = newSpec(options.Size, agentMount, volumesMount(options.Dir)), fmt.Sprintf("%s,%d", files, volumesFD)
		mounts = append(mounts, goferMountConf)
	}
	hostMemory, err := hostos.TotalSystemMemory()
	cmd.fail(err)
	cmd.Args = append(cmd.Args, "boot", "--"+selfStartFlag, "--bundle="+options.Dir, "--setup-root", "--io-fds="+files,
		"--gofer-mount-confs="+mounts.String(), fmt.Sprint("--total-host-memory=", hostMemory))
	cmd.donate("controller-fd", listener)
	cmd.donate("spec-fd", cmd.own(specFile(spec)))
	cmd.donate("gofer-filestore-fds", cmd.own(newFilestore(options.Dir)))
	nothing := cmd.own(hostenv.NewConsole(0))
	for _, stream := range []*os.File{nothing, nothing, options.Console} {
		cmd.fail(stream.Chown(nobody, nobody))
		cmd.donate("stdio-fds", stream)
	}

	onlyNobody := []syscall.SysProcIDMap{{ContainerID: nobody, HostID: nobody, Size: 1}}
	attributes := cmd.SysProcAttr
	attributes.Cloneflags |= unix.CLONE_NEWUSER
	attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	attributes.UidMappings, attributes.GidMappings = onlyNobody, onlyNobody
	// The kernel drops these once it has changed to an empty root.
	attributes.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SETPCAP}
	cmd.Env = append(cmd.Env, early.BoundingVariable+"=1")
	pid, err := cmd.start(options, func() error {
		if err := unix.Setns(int(options.Network.Fd()), unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		cmd.ExtraFiles[packetFD-3] = cmd.own(openPacketSocket())
		return cmd.err
	})
	if err != nil {
		conn.Close()
		return nil, err
	}
	// Like runsc, go on without this where the server may not raise the limit.
	_ = unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}, nil)
	return &kernelProcess{options: options, pid: pid, channel: conn.(*net.UnixConn)}, nil
}

// listenAndConnect returns the control socket, and a connection that waits for the kernel to accept it.
func listenAndConnect(dir string) (listener, conn *os.File, err error) {
	// A socket's address is too short for most paths.
	opened, err := os.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	defer opened.Close()
	address := &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", opened.Fd(), controlSocket)}
	server, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	client, clientErr := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	err = errors.Join(err, clientErr, unix.Bind(server, address), unix.Listen(server, 1), unix.Connect(client, address))
	return os.NewFile(uintptr(server), controlSocket), os.NewFile(uintptr(client), controlSocket), err
}

// newFilestore returns the unlinked file that holds what the guest writes to its root.
func newFilestore(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "runsc-filestore-")
	if err != nil {
		return nil, err
	}
	pgalloc.IMAWorkAroundForMemFile(file.Fd())
	return file, os.Remove(file.Name())
}

func (k *kernelProcess) PID() int { return k.pid }

func (k *kernelProcess) SharePages(least int64) { k.leastShared = max(least, minShared) }

func (k *kernelProcess) Start(ctx context.Context, memory string, gofer *os.File) error {
	message := startMessage{Volumes: gofer != nil}
	// With cgo the kernel needs other rules.
	if k.options.IsOneOfMany && !config.CgoEnabled {
		message.Filter = compiledFilter()
	}
	paths := []string{filepath.Join(k.options.Dir, gvisor.ImageLink)}
	if memory != "" {
		paths = append(paths, filepath.Join(memory, checkpointfiles.StateFileName))
		// Small memory is saved in that one file.
		if metadata := filepath.Join(memory, checkpointfiles.PagesMetadataFileName); unix.Access(metadata, unix.F_OK) == nil {
			paths = append(paths, metadata, filepath.Join(memory, checkpointfiles.PagesFileName))
		}
	}
	var files []*os.File
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		files = append(files, file)
	}
	if hasPagesFile := len(files) == 4; hasPagesFile && k.leastShared > 0 {
		shared, release, err := openPageCopy(files[2], files[3], k.leastShared, hostenv.MemoryCeiling(k.options.Size))
		k.releaseCopy = release
		if err != nil {
			slog.Warn("a machine shares no memory with its clones", "error", err)
		}
		if shared != nil {
			message.SharedPages, files = true, append(files, shared)
		}
	}
	if gofer != nil {
		files = append(files, gofer)
	}
	if err := k.send(message, files...); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { k.channel.Close() })()
	reply := make([]byte, maxReply)
	length, err := k.channel.Read(reply)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", gvisor.ErrKernelExited, err)
	case string(reply[:length]) != started:
		return errors.New(strings.ToValidUTF8(string(reply[:length]), ""))
	}
	return nil
}

func (k *kernelProcess) Connect(gofer *os.File) error { return k.send(struct{}{}, gofer) }

func (k *kernelProcess) send(message any, files ...*os.File) error {
	encoded, err := json.Marshal(message)
	if err != nil {
		return err
	}
	descriptors := make([]int, len(files))
	for i, file := range files {
		descriptors[i] = int(file.Fd())
	}
	if _, _, err := k.channel.WriteMsgUnix(encoded, unix.UnixRights(descriptors...), nil); err != nil {
		return fmt.Errorf("%w: %w", gvisor.ErrKernelExited, err)
	}
	return nil
}

func (k *kernelProcess) Close() error {
	if k.releaseCopy != nil {
		k.releaseCopy()
	}
	return k.channel.Close()
}
