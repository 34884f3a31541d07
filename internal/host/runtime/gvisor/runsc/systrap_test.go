//go:build privileged

package runsc

import (
	"testing"

	"gvisor.dev/gvisor/pkg/cpuid"
	"gvisor.dev/gvisor/pkg/sentry/platform"
)

// The linker says nothing if a variable of that name no longer exists.
func TestNoFastPathIsSystrapsOwnVariable(t *testing.T) {
	cpuid.Initialize()
	systrap, err := platform.Lookup(platformName)
	if err == nil {
		_, err = systrap.New(platform.Options{DisableFastPath: true})
	}
	if err != nil || !noFastPath {
		t.Errorf("the variable is %v after systrap was started without its fast path: %v", noFastPath, err)
	}
}
