//go:build microvm

package e2e

import (
	"strings"
	"testing"

	"cubby/e2e/harness"
)

// Where KVM works nothing is emulated, and every profile is satisfied.
func TestMicroVMIsEmulatedOnlyWhereAProfileAllowsIt(t *testing.T) {
	serve := func(profiles string) harness.Options {
		options := withProfiles(t, profiles)
		options.Flags = append(options.Flags, "--allow-emulation", "--pool-size", "0")
		return options
	}
	server := harness.Start(t, serve("profiles: {hard: {runtime: microvm}, soft: {runtime: microvm, allow-emulation: true}}"))
	admin, soft := theAdmin(t, server), newKeyHolder(t, server, "soft")
	admin.exits(0, "Preparing the runtime microvm", "template", "prepare", "--runtime", "microvm", "base")
	plain := admin.make(harness.JSON{"runtime": "microvm", "memoryMB": 256})
	emulated := strings.Contains(server.Log(), "microVMs run in software")
	if info := server.CLI(t, "sandbox", "info", plain).Stdout; admin.detail(plain).Emulated != emulated || strings.Contains(info, "microvm (emulated") != emulated {
		t.Fatalf("the server emulates: %t, but the sandbox's info is %s", emulated, info)
	}
	if !emulated {
		newKeyHolder(t, server, "hard").make(nil)
		return
	}
	admin.call("DELETE /sandboxes/"+plain, nil, nil)

	const refusal = "no hardware boundary"
	hard := newKeyHolder(t, server, "hard")
	hard.isRefused("POST /sandboxes", harness.JSON{}, 400, refusal)
	hard.isRefused("POST /api/execute", harness.JSON{"command": "true"}, 400, refusal)
	tasks := taskUser{t, server}
	task, _ := tasks.runs(harness.JSON{"command": "true", "profile": "hard"}, "sandbox_refused")
	tasks.blames(task, refusal)

	id := soft.make(harness.JSON{"memoryMB": 256, "timeout": 3600})
	soft.call("POST /sandboxes/"+id+"/pause", nil, nil)
	allowing := server.Options.Flags
	server.Options.Flags = serve("profiles: {soft: {runtime: microvm}}").Flags
	server.Restart(t)
	soft.isRefused("POST /sandboxes/"+id+"/connect", nil, 400, refusal)
	server.Options.Flags = allowing
	server.Restart(t)
	wantSame(t, soft.run(id, "echo back"), "back")
}
