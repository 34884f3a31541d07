//go:build soak

package crashpoint

import (
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

const (
	// Variable names the folder in which each point that is reached leaves a file.
	Variable = "CRASH_POINTS"
	// Armed ends the name of a file there that makes its point crash, once.
	Armed = ".armed"
)

var seen sync.Map

// Reach marks that an operation has passed a step.
func Reach(change, step string) {
	dir := os.Getenv(Variable)
	if dir == "" {
		return
	}
	point := filepath.Join(dir, change+"."+step)
	if _, known := seen.LoadOrStore(point, true); !known {
		_ = os.WriteFile(point, nil, 0o600) // The soak fails if it learns of none.
	}
	if os.Remove(point+Armed) == nil {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
