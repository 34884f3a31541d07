package main

import (
	"os"

	"cubby/internal/agent"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/gvisor/runsc"
	"cubby/internal/host/runtime/microvm"
	"cubby/internal/proto/agentapi"
)

// playHostRole returns unless the server started this process, as part of a sandbox.
func playHostRole() {
	if len(os.Args) == 2 && os.Args[1] == agentapi.Role {
		agent.Main()
	}
	container.RunIfAsked()
	microvm.RunIfAsked()
	runsc.RunIfAsked()
}
