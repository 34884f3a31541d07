package runsc

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/control/client"
	"gvisor.dev/gvisor/pkg/sentry/control"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
	"gvisor.dev/gvisor/pkg/state/statefile"
	"gvisor.dev/gvisor/pkg/urpc"
	"gvisor.dev/gvisor/runsc/boot"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/sandbox"

	"cubby/internal/host/runtime/gvisor"
)

func save(conf *config.Config, request gvisor.SaveRequest) (err error) {
	kernel, resume, err := halt()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, resume()) }()
	// Halting blocks for as long as the disk is full, and by then the server may have cancelled the save.
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, 0); ready > 0 {
		return errors.New("the save was given up")
	}
	if request.Memory != "" {
		if err := saveMemory(conf, kernel, request); err != nil {
			return err
		}
	}
	if request.Files {
		if err := saveFiles(conf, kernel, request.MaxFileBytes); err != nil {
			return err
		}
	}
	respondAndWait(struct{}{})
	return nil
}

// saveMemory always asks gVisor to resume, or gVisor would end the
// machine even if the save failed. The driver's own halt still applies.
func saveMemory(conf *config.Config, kernel *sandbox.Sandbox, request gvisor.SaveRequest) error {
	const uncompressed = statefile.CompressionLevelNone
	if !request.OneStream {
		options := sandbox.CheckpointOpts{Compression: uncompressed, Resume: true}
		return kernel.Checkpoint(conf, containerID, request.Memory, options)
	}
	state, err := os.Create(filepath.Join(request.Memory, checkpointfiles.StateFileName))
	if err != nil {
		return err
	}
	defer state.Close()
	conn, err := client.ConnectTo(kernel.GetControlSocketPath())
	if err != nil {
		return err
	}
	defer conn.Close()
	options := control.SaveOpts{
		Metadata: uncompressed.ToMetadata(), Resume: true, FilePayload: urpc.FilePayload{Files: []*os.File{state}},
	}
	return conn.Call(boot.ContMgrCheckpoint, &options, nil)
}

// saveFiles converts gVisor's file system checkpoint to a tar. gVisor's
// own tar export would hold each whole file in the machine's memory.
func saveFiles(conf *config.Config, kernel *sandbox.Sandbox, maxBytes int64) error {
	output := os.NewFile(gvisor.PassedFD, "files")
	defer output.Close()
	dir, err := os.MkdirTemp(".", "files-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := kernel.FSSave(conf, containerID, dir, sandbox.FSSaveOpts{}); err != nil {
		return err
	}
	return writeLayer(output, dir, maxBytes)
}
