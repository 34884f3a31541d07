//go:build linux

// Cubby-gvisor is gVisor's kernel and the driver that saves it, without the rest of cubby. scripts/build embeds it
// in cubby, since each sandbox starts it, and it starts in half the time.
package main

import (
	"os"

	"cubby/internal/host/runtime/gvisor/runsc"
)

func main() {
	runsc.RunIfAsked()
	os.Exit(2)
}
