// Package early does small jobs for gVisor's kernel that need no more than a process, before the binary's initialisers
// take their time. Go initialises packages in the order of their paths once their imports are ready, so this one,
// which imports only os and syscall, is early.
package early

import "syscall"

// UmountVariable is set in the environment of gVisor's kernel, whose only executed child unmounts its /proc.
const UmountVariable = "CUBBY_UMOUNT_PROC"

// BoundingVariable asks a process to empty its bounding set of capabilities, and to execute itself again.
const BoundingVariable = "CUBBY_EMPTY_BOUNDING_SET"

// syncFD delivers a byte when the kernel no longer needs /proc. The kernel then checks that /proc is gone.
const syncFD = 3

func init() {
	if _, asked := syscall.Getenv(UmountVariable); !asked {
		return
	}
	if length, _ := syscall.Read(syncFD, make([]byte, 1)); length != 1 || syscall.Unmount("/proc", syscall.MNT_DETACH) != nil {
		syscall.Exit(1)
	}
	syscall.Exit(0)
}
