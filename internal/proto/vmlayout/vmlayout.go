// Package vmlayout holds the constants that a VMM, the initial ramdisk and the agent must agree on. Paused sandboxes
// carry them in their memory, so no value may ever change.
package vmlayout

// Disk is the index of one of a VM's disks.
type Disk byte

// The disks, in the order in which the kernel finds them. Only Scratch is writable.
const (
	// Agent holds AgentFile and nothing else.
	Agent Disk = iota
	Image
	Modules
	Scratch
	// Disks is the number of disks.
	Disks
)

// Device returns the disk's device path inside the VM.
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
