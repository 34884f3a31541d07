// Package runtime tests the contract that gVisor, containers and microVMs share, and how a runtime is chosen.
package runtime
