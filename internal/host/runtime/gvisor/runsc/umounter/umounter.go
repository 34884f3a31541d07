// Package umounter does the work of the process that gVisor's kernel starts to unmount its /proc.
//
// That process makes one system call, and the binary's initialisers would take 9 ms before it. Go initialises
// packages in the order of their paths once their imports are ready, so this one, which imports only syscall, is early.
package umounter

import "syscall"

// Variable is set in the environment of gVisor's kernel, whose only executed child is that process.
const Variable = "CUBBY_UMOUNT_PROC"

// syncFD delivers a byte when the kernel no longer needs /proc. The kernel then checks that /proc is gone.
const syncFD = 3

func init() {
	if _, asked := syscall.Getenv(Variable); !asked {
		return
	}
	if length, _ := syscall.Read(syncFD, make([]byte, 1)); length != 1 || syscall.Unmount("/proc", syscall.MNT_DETACH) != nil {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}
