package gvisor

import (
	"time"

	"cubby/internal/model"
)

// DiskRetryInterval is how often gVisor's kernel repeats a store that found no room on the host's disk.
const DiskRetryInterval = 50 * time.Millisecond

const (
	filesPerMB = 400
	// heapPerFile is the 3 KB that gVisor's kernel keeps for a file, and room for garbage.
	heapPerFile = 4 << 10
)

// MaxFiles is how many files and folders a machine may add to its image, and again how many hard links.
func MaxFiles(size model.Size) int64 { return int64(size.MemoryMB) * filesPerMB }

// HeapAllowance is what gVisor's kernel may hold before it counts as the guest's memory.
func HeapAllowance(size model.Size) int64 { return MaxFiles(size) * heapPerFile }
