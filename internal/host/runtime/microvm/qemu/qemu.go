// Package qemu implements vmm.Monitor with QEMU's microvm machine type.
package qemu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/vmlayout"
)

const program = "/usr/bin/qemu-system-x86_64"

type Monitor struct{}

func (Monitor) Check() error {
	if unix.Access(program, unix.X_OK) != nil {
		return errors.New("QEMU is missing: run `sudo apt-get install --no-install-recommends qemu-system-x86`")
	}
	return nil
}

// Command implements vmm.Monitor. Saved memory fits only the devices that it
// had, so a change to them must leave a way to restore earlier snapshots.
func (Monitor) Command(m vmm.Machine) (*exec.Cmd, error) {
	arguments := strings.Join(m.Arguments, " ")
	if m.Emulated {
		// On a busy host the kernel fails to measure the TSC's frequency, and is then left without a timer.
		arguments += fmt.Sprint(" tsc_early_khz=", hostCounterKHz())
	}
	c := &command{Cmd: exec.Command(program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-smp", fmt.Sprint(m.CPUs), "-m", fmt.Sprint(m.MemoryMB),
		"-serial", "stdio", "-global", "virtio-mmio.force-legacy=false",
		"-kernel", m.BootDir+vmlayout.KernelFile, "-initrd", m.BootDir+vmlayout.RamdiskFile, "-append", arguments)}
	c.Stdout, c.Stderr = m.Console, m.Console
	// Debian's kernel finds virtio devices only through ACPI.
	c.add("-machine", "microvm,acpi=on,pit=on,pic=on,rtc=on,pcie=off,usb=off,dump-guest-core=off,mem-merge=off")
	if m.Emulated {
		c.add("-accel", "tcg,tb-size=96")
		c.add("-cpu", "max,la57=off")
	} else {
		c.add("-accel", "kvm")
		// A guest has no use for machines of its own, and nesting widens what it can attack.
		c.add("-cpu", "host,vmx=off,svm=off")
	}
	for i, disk := range m.Disks {
		if err := c.addDisk(i, disk, m.KeepAllocated); err != nil {
			return nil, err
		}
	}
	if m.Tap != nil {
		c.add("-netdev", "tap,id=net,fd=%d", c.pass(m.Tap))
		c.addDevice("virtio-net-device,netdev=net,mac=%s,host_mtu=%d", agentapi.GuestMAC, agentapi.MTU)
		// The host gets back what the guest frees.
		c.addDevice("virtio-balloon-device,free-page-reporting=on")
	}
	if m.Shares != nil {
		// The file server reads and writes the guest's memory directly.
		c.add("-object", "memory-backend-memfd,id=ram,size=%dM,share=on", m.MemoryMB)
		c.add("-machine", "memory-backend=ram")
		c.add("-chardev", "socket,id=shares,fd=%d", c.pass(m.Shares))
		c.addDevice("vhost-user-fs-device,chardev=shares,tag=%s", vmlayout.SharesTag)
	}
	if m.Control != nil {
		c.add("-chardev", "socket,id=control,fd=%d,server=on,wait=off", c.pass(m.Control))
		c.add("-mon", "chardev=control,mode=control")
	}
	if m.State != nil {
		c.add("-incoming", "fd:%d", c.pass(m.State))
		c.Args = append(c.Args, "-S")
	}
	return c.Cmd, nil
}

type command struct{ *exec.Cmd }

func (c *command) add(option, format string, values ...any) {
	c.Args = append(c.Args, option, fmt.Sprintf(format, values...))
}

// pass passes a file to QEMU, and returns its descriptor number there.
func (c *command) pass(file *os.File) int {
	c.ExtraFiles = append(c.ExtraFiles, file)
	return 2 + len(c.ExtraFiles)
}

// addDevice names no bus, so the kernel finds the devices in the order in which they are added.
func (c *command) addDevice(format string, values ...any) { c.add("-device", format, values...) }

func (c *command) addDisk(number int, file *os.File, keepAllocated bool) error {
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	access := "read-only=on"
	if flags&unix.O_ACCMODE == unix.O_RDWR {
		// No machine outlives its host, so a flush need not wait for the disk.
		access = "auto-read-only=off,cache.no-flush=on"
		if !keepAllocated {
			access += ",discard=unmap"
		}
	}
	c.add("-add-fd", "fd=%d,set=%d", c.pass(file), number)
	c.add("-blockdev", "node-name=disk%d,driver=file,filename=/dev/fdset/%[1]d,locking=off,%s", number, access)
	// A write that finds no space on the host stops the machine, and is retried when the machine continues.
	c.addDevice("virtio-blk-device,drive=disk%d,werror=enospc", number)
	return nil
}
