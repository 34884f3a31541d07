package model

import "math/big"

// Platform is what a host offers, or what an image or saved memory needs.
type Platform struct {
	Arch string `json:"arch,omitempty"`
	// Features is a hexadecimal bit mask of CPU features.
	Features string `json:"features,omitempty"`
}

// Serves reports whether a host with this platform meets need. Every platform meets the zero need.
func (p Platform) Serves(need Platform) bool {
	offered, needed := new(big.Int), new(big.Int)
	offered.SetString("0"+p.Features, 16)
	_, readable := needed.SetString("0"+need.Features, 16)
	return (need.Arch == "" || need.Arch == p.Arch) && readable && needed.AndNot(needed, offered).Sign() == 0
}

// The names by which users choose a runtime.
const (
	// Container shares the host's kernel, so its isolation is the weakest.
	Container = "container"
	// GVisor is the default.
	GVisor  = "gvisor"
	MicroVM = "microvm"
)

// Runtimes lists every runtime, from the weakest isolation to the strongest.
var Runtimes = []string{Container, GVisor, MicroVM}

// Size is what a machine may use.
type Size struct {
	CPUs     int `json:"cpus"`
	MemoryMB int `json:"memoryMB"`
	DiskMB   int `json:"diskMB"`
}

func (s Size) MemoryBytes() int64 { return int64(s.MemoryMB) << 20 }

func (s Size) DiskBytes() int64 { return int64(s.DiskMB) << 20 }
