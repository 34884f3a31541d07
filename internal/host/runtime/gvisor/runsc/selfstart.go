package runsc

import (
	"encoding/json"
	"errors"
	"os"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/unet"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/config"

	"cubby/internal/host/runtime/gvisor"
)

// A kernel that Boot has started makes the calls that runsc would make to it. So no other process of
// this binary runs, and the server uses none of gVisor's sockets, which its children would inherit.

const (
	selfStartFlag = "self-start"
	started       = "started"
	// maxMessage and maxFiles are well above what a startMessage needs.
	maxMessage = 32 << 10
	maxFiles   = 8
)

// startMessage comes with the root image, the files of saved memory if any, the server's copy of its pages if
// SharedPages is set, and a gofer's connection if Volumes is. The reply is started, or an error's text.
type startMessage struct {
	SharedPages, Volumes bool
	Filter               *precompiledseccomp.Program
}

// selfStart runs in the kernel's process, beside its boot. booted delivers a byte when that is over.
func selfStart(conf *config.Config, booted *os.File, status *gvisor.Status) {
	_, err := booted.Read(make([]byte, 1))
	booted.Close()
	if err == nil {
		err = awaitStart(conf, status)
	}
	if err != nil {
		reply := err.Error()
		_, _ = unix.Write(channelFD, []byte(reply[:min(len(reply), maxReply)]))
		os.Exit(1)
	}
	if _, err := unix.Write(channelFD, []byte(started)); err != nil {
		os.Exit(1)
	}
	trimLater()
}

func awaitStart(conf *config.Config, status *gvisor.Status) error {
	encoded, files, err := receive(0)
	if err != nil {
		return err
	}
	var message startMessage
	if err := json.Unmarshal(encoded, &message); err != nil {
		return err
	}
	if message.Filter != nil {
		installFilter(*message.Filter)
	}
	err = moveFD(files[0], imageFD)
	memory := files[1:]
	if last := len(memory) - 1; message.Volumes {
		err, memory = errors.Join(err, moveFD(memory[last], volumesFD)), memory[:last]
	}
	if last := len(memory) - 1; err == nil && message.SharedPages {
		memory[1], err = prepareSharing(memory[1], memory[last], status)
		memory = memory[:last]
	}
	if err != nil {
		return err
	}
	socket, err := unet.NewSocket(controlFD)
	if err != nil {
		return err
	}
	control := urpc.NewClient(socket)
	defer control.Close()
	network := networkArgs(conf, os.NewFile(packetFD, "packets"), len(memory) > 0)
	defer network.Files[0].Close()
	if err := control.Call(boot.ContMgrSetNetworkArgs, network, nil); err != nil {
		return err
	}
	if len(memory) == 0 {
		return control.Call(boot.ContMgrRootContainerStart, new(containerID), nil)
	}
	// Pages that the guest has not yet touched load while it runs.
	options := boot.RestoreOpts{Background: true, HavePagesFile: len(memory) > 1}
	for _, fd := range memory {
		file := os.NewFile(uintptr(fd), "memory")
		defer file.Close()
		options.Files = append(options.Files, file)
	}
	return control.Call(boot.ContMgrRestore, &options, nil)
}

func moveFD(from, to int) error {
	return errors.Join(unix.Dup3(from, to, unix.O_CLOEXEC), unix.Close(from))
}

// receive returns the next message on channelFD. It is empty if the other end has been closed.
func receive(flags int) (message []byte, files []int, err error) {
	message, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4*maxFiles))
	length, rightsLength, _, _, err := unix.Recvmsg(channelFD, message, rights, flags)
	if err != nil {
		return nil, nil, err
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsLength])
	if len(controls) > 0 {
		files, err = unix.ParseUnixRights(&controls[0])
	}
	return message[:min(length, maxMessage)], files, err
}
