// Package vmlayout holds what a VMM, the initial ramdisk and the agent must
// agree on. Paused sandboxes carry it in their memory, so none may ever change.
package vmlayout

// Disk is the place of one of a machine's disks.
type Disk byte

// The disks, in the order in which the kernel finds them. Only Scratch can be written.
const (
	// Agent holds AgentFile and nothing else.
	Agent Disk = iota
	Image
	Modules
	Scratch
	// Disks is their number.
	Disks
)

// Device is the disk's path in the machine.
func (d Disk) Device() string { return "/dev/vd" + string('a'+rune(d)) }

const (
	// AgentFile is Cubby's binary on the disk Agent.
	AgentFile = "/cubby"
	// KernelFile, RamdiskFile and Modprobe are on the disk Modules.
	KernelFile  = "/vmlinuz"
	RamdiskFile = "/initrd"
	Modprobe    = "/modprobe"

	// SharesVariable is set if the machine has a virtio-fs device, named SharesTag.
	SharesVariable = "CUBBY_SHARES"
	SharesTag      = "shares"
)
