package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"cubby/internal/host/runtime/microvm"
	"cubby/internal/model"
	"cubby/internal/proto/vmlayout"
)

// examineRuntimes returns a finding for each runtime. Only gVisor must work, and it needs no more than the basic checks.
func examineRuntimes(basics []Finding, checkContainers func() error, vms vmHost) []Finding {
	if i := slices.IndexFunc(basics, Finding.IsFailure); i >= 0 {
		// The runtimes' own checks would blame the wrong thing, such as a module that only root can see.
		blocked := fmt.Sprintf("cannot run until the check %q passes", basics[i].Check)
		return []Finding{{model.GVisor, Failed, blocked}, {model.Container, Warned, blocked}, {model.MicroVM, Warned, blocked}}
	}
	return []Finding{
		{model.GVisor, Passed, "can run"},
		newFinding(model.Container, Warned, "can run, with runc", cannotRun(checkContainers())),
		newFinding(model.MicroVM, Warned, "can run: KVM has booted its kernel", vms.check()),
	}
}

func cannotRun(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("cannot run: %w", cause)
}

// vmHost holds a host's checks for microVMs, so that tests can replace them.
type vmHost struct {
	checkHost, checkKVM, findKernel, probeKVM, checkFileServer func() error
}

func thisHostsVMs(ctx context.Context, dataDir string) vmHost {
	bootDir := microvm.BootDir(filepath.Join(dataDir, microvm.DirName))
	return vmHost{
		checkHost: microvm.CheckHost, checkKVM: microvm.CheckKVM, checkFileServer: microvm.CheckFileServer,
		findKernel: func() error {
			_, noKernel := os.Stat(bootDir + vmlayout.KernelFile)
			_, noRamdisk := os.Stat(bootDir + vmlayout.RamdiskFile)
			return errors.Join(noKernel, noRamdisk)
		},
		probeKVM: func() error { return microvm.ProbeKVM(ctx, bootDir) },
	}
}

func (h vmHost) check() error {
	noKVM := h.checkKVM()
	if err := h.checkHost(); err != nil {
		// Whoever is about to install QEMU should know what it will be good for.
		return cannotRun(errors.Join(err, noKVM))
	}
	var warning error
	switch {
	case noKVM != nil:
	case h.findKernel() != nil:
		warning = errors.New("KVM is here, but not proven yet: " +
			"run `cubby template prepare --runtime microvm base` to fetch a kernel, and then this check again")
	default:
		noKVM = h.probeKVM()
	}
	if noKVM != nil {
		warning = fmt.Errorf("can run only with `cubby serve --allow-emulation`, "+
			"which is slow and no hardware boundary: %w", noKVM)
	}
	return errors.Join(warning, h.checkFileServer())
}
