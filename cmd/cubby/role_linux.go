package main

import (
	"os"

	"cubby/internal/guest"
	"cubby/internal/runtime/container"
	"cubby/internal/runtime/gvisor/runsc"
	"cubby/internal/runtime/microvm"
	"cubby/internal/wire/agent"
)

// playHostRole returns unless the server started this process, as part of a sandbox.
func playHostRole() {
	if len(os.Args) == 2 && os.Args[1] == agent.Role {
		guest.Main()
	}
	container.RunIfAsked()
	microvm.RunIfAsked()
	runsc.RunIfAsked()
}
