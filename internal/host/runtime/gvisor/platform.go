package gvisor

import (
	"math/big"
	goruntime "runtime"

	"gvisor.dev/gvisor/pkg/cpuid"

	"cubby/internal/model"
)

// HostPlatform describes this host's CPU as gVisor does. gVisor restores
// memory only on a CPU with every feature of the one that saved it.
func HostPlatform() model.Platform {
	cpuid.Initialize()
	host, features := cpuid.HostFeatureSet(), new(big.Int)
	for _, feature := range cpuid.AllFeatures() {
		if host.HasFeature(feature) {
			features.SetBit(features, int(feature), 1)
		}
	}
	return model.Platform{Arch: goruntime.GOARCH, Features: features.Text(16)}
}
