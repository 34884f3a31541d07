package main

import (
	_ "embed"
	"os"

	"cubby/internal/agent"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/gvisor/runsc"
	"cubby/internal/host/runtime/microvm"
	"cubby/internal/proto/agentapi"
)

// These are empty unless scripts/build has put cubby-agent and cubby-gvisor in the files' places.
var (
	//go:embed agent.bin
	smallAgent string
	//go:embed gvisor.bin
	smallKernel string
)

// playHostRole returns unless the server started this process, as part of a sandbox.
func playHostRole() {
	if len(os.Args) == 2 && os.Args[1] == agentapi.Role {
		agent.Main()
	}
	container.RunIfAsked()
	microvm.RunIfAsked()
	runsc.SmallAgent, runsc.SmallKernel = smallAgent, smallKernel
	runsc.RunIfAsked()
}
