package runsc

import (
	"context"
	"os"
	"os/exec"
	"syscall"

	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/util/osthread"
)

// start restores a snapshot of this build for a server of another. It always
// starts a gofer, since it will be gone by the time that a volume is added.
func start(_ *config.Config, request gvisor.StartRequest) error {
	dir, err := syscall.Getwd()
	if err != nil {
		return err
	}
	kernel, err := Boot(gvisor.BootOptions{
		Dir: dir, Binary: specutils.ExePath, Size: request.Size, Restores: true, Console: os.Stderr,
		Network: os.NewFile(gvisor.PassedFD, "network"), AgentImage: os.NewFile(gvisor.AgentImageFD, "agent"),
		Spawn: func(prepare func() error, cmd *exec.Cmd) error {
			return osthread.RunDisposable(func() error {
				if err := prepare(); err != nil {
					return err
				}
				return cmd.Start()
			})
		},
	})
	if err != nil {
		return err
	}
	goferPID, gofer, err := kernel.StartGofer()
	if err != nil {
		return err
	}
	if request.HadShares {
		err = kernel.Start(context.Background(), request.Memory, gofer)
	} else if err = kernel.Start(context.Background(), request.Memory, nil); err == nil {
		err = kernel.Connect(gofer)
	}
	if err != nil {
		return err
	}
	return hostenv.WriteJSON(gvisor.PIDsFile, []int{kernel.PID(), goferPID})
}
