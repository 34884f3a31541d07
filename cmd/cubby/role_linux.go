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

// smallAgent is empty unless scripts/build has put cubby-agent in the file's place.
//
//go:embed agent.bin
var smallAgent string

// playHostRole returns unless the server started this process, as part of a sandbox.
func playHostRole() {
	if len(os.Args) == 2 && os.Args[1] == agentapi.Role {
		agent.Main()
	}
	container.RunIfAsked()
	microvm.RunIfAsked()
	runsc.SmallAgent = smallAgent
	runsc.RunIfAsked()
}
