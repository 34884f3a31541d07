//go:build microvm

package sandbox

import "testing"

func TestMicroVMResumesFromStandby(t *testing.T) { resumesFromStandby(t, "microvm") }
