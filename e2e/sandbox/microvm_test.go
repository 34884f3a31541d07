//go:build microvm

package sandbox

import (
	"testing"
)

func TestMicroVMGoesOnAfterLingering(t *testing.T) { goesOnAfterLingering(t, "microvm") }
