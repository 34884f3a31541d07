package gvisor

import (
	"time"

	"cubby/internal/model"
)

// DiskRetryInterval is how often gVisor's kernel repeats a store that found no space on the host's disk.
const DiskRetryInterval = 50 * time.Millisecond

const (
	filesPerMB = 400
	// heapPerFile is the 3 KB that gVisor's kernel keeps for a file, and space for garbage.
	heapPerFile = 4 << 10
)

// MaxFiles is how many files and folders a machine may add to its image, and again how many hard links.
func MaxFiles(size model.Size) int64 { return int64(size.MemoryMB) * filesPerMB }

// HeapAllowance is how much heap gVisor's kernel may use before the excess counts as the guest's memory.
func HeapAllowance(size model.Size) int64 { return MaxFiles(size) * heapPerFile }
