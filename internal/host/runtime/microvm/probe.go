package microvm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/util/osthread"
)

const (
	// probeTimeout is ten times what a boot on KVM takes, and more than an emulated one.
	probeTimeout = 10 * time.Second
	probeMarker  = "the-kernel-booted"
)

// kernelArguments make any kernel failure end the VMM, and print its cause on the console.
var kernelArguments = []string{"console=ttyS0", "loglevel=1", "panic=-1", "reboot=t", "pci=off", "edd=off", "no_timer_check"}

var hardwareVirtualization = regexp.MustCompile(`(?m)^flags\s*:.* (vmx|svm)\b`)

// CheckKVM checks that the KVM device opens. Only ProbeKVM shows that it works.
func CheckKVM() error {
	// Some hosts have a KVM that works in software, which is no hardware boundary.
	if processors, _ := os.ReadFile("/proc/cpuinfo"); !hardwareVirtualization.Match(processors) {
		return errors.New("there is no KVM, since the processor offers neither VT-x nor AMD-V")
	}
	device, err := os.OpenFile(kvmDevice, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("there is no KVM (%w)", err)
	}
	return device.Close()
}

// ProbeKVM boots the kernel as far as its first process, since some hosts have a KVM that cannot.
func ProbeKVM(ctx context.Context, bootDir string) error {
	if err := CheckKVM(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if err := probe(ctx, vmm.Machine{BootDir: bootDir}); err != nil {
		return fmt.Errorf("this host's KVM cannot boot a kernel (%w)", err)
	}
	return nil
}

func probe(ctx context.Context, machine vmm.Machine) error {
	console, err := hostenv.NewConsole(hostenv.ConsoleBytes)
	if err != nil {
		return err
	}
	defer console.Close()
	machine.CPUs, machine.MemoryMB, machine.Console = 1, 256, console
	machine.Arguments = append([]string{"CUBBY_PROBE=" + probeMarker}, kernelArguments...)
	cmd, enter, err := jailed(machine)
	if err != nil {
		return err
	}
	cmd.SysProcAttr.Pdeathsig = unix.SIGKILL
	err = osthread.RunDisposable(func() error {
		if err := enter(); err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
		return cmd.Wait()
	})
	printed := make([]byte, hostenv.ConsoleBytes)
	_, _ = console.ReadAt(printed, 0)
	switch line := hostenv.FirstLine(console); {
	case bytes.Contains(printed, []byte(probeMarker+"\r\n")):
		return nil
	case line != "":
		return errors.New(line)
	}
	return cmp.Or(ctx.Err(), err, errors.New("it stopped without a word"))
}
