//go:build linux

// Cubby-agent is the agent alone. scripts/build embeds it in cubby, which gives it to gVisor's sandboxes.
package main

import "cubby/internal/agent"

func main() { agent.Main() }
