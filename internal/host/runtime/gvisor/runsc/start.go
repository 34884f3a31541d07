package runsc

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/container"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

func start(conf *config.Config, request gvisor.StartRequest) error {
	if request.AwaitCheck {
		syscall.CloseOnExec(gvisor.CheckedFD)
	}
	highFD, err := gvisor.GrowDescriptorTable()
	if err != nil {
		return err
	}
	defer highFD.Close()
	dir, err := syscall.Getwd()
	if err != nil {
		return err
	}
	binary, err := os.Readlink(gvisor.BinaryLink)
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	if err := errors.Join(writeBundle(dir, binary, request.Size), os.Setenv(sidecarVariable, here)); err != nil {
		return err
	}
	spec, err := specutils.ReadSpec(dir, conf)
	if err != nil {
		return err
	}
	machine, err := container.New(conf, container.Args{ID: containerID, Spec: spec, BundleDir: dir})
	if err != nil {
		return err
	}
	if request.Memory == "" {
		err = machine.Start(conf)
	} else {
		err = restore(conf, machine, request)
	}
	if err == nil {
		err = hostenv.WriteJSON(gvisor.PIDsFile, []int{machine.SandboxPid(), machine.GoferPid.Load()})
	}
	if err != nil {
		_ = machine.Destroy()
	}
	return err
}

func restore(conf *config.Config, machine *container.Container, request gvisor.StartRequest) error {
	if request.AwaitCheck {
		checked := os.NewFile(gvisor.CheckedFD, "checked")
		defer checked.Close()
		if _, err := checked.Read(make([]byte, 1)); err != nil {
			return errors.New("the saved memory did not pass its check")
		}
	}
	// Pages that the guest has not yet touched load while it runs.
	const direct, background = false, true
	return machine.Restore(conf, request.Memory, direct, background, nil)
}

func writeBundle(dir, binary string, size model.Size) error {
	return errors.Join(
		hostenv.WriteJSON(filepath.Join(dir, "config.json"), newSpec(size, binary, filepath.Join(dir, gvisor.SharedDir))),
		os.Mkdir(filepath.Join(dir, emptyRoot), 0o755),
		// The user nobody cannot reach into the data directory, but can follow these.
		os.Symlink(specutils.ExePath, filepath.Join(dir, sentryName)),
		os.Symlink(specutils.ExePath, filepath.Join(dir, prewarmerName)))
}
