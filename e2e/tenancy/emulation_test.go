//go:build microvm

package tenancy

import (
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

// Where KVM works nothing is emulated, and every profile is satisfied.
func TestMicroVMIsEmulatedOnlyWhereAProfileAllowsIt(t *testing.T) {
	serve := func(profiles string) harness.Options {
		options := users.WithProfiles(t, profiles)
		options.Flags = append(options.Flags, "--allow-emulation", "--pool-size", "0")
		return options
	}
	server := harness.Start(t, serve("profiles: {hard: {runtime: microvm}, soft: {runtime: microvm, allow-emulation: true}}"))
	admin, soft := users.Admin(t, server), users.NewKeyHolder(t, server, "soft")
	admin.Exits(0, "Preparing the runtime microvm", "template", "prepare", "--runtime", "microvm", "base")
	plain := admin.CreateSandbox(harness.JSON{"runtime": "microvm", "memoryMB": 256})
	emulated := strings.Contains(server.Log(), "microVMs run in software")
	if info := server.CLI(t, "sandbox", "info", plain).Stdout; admin.Detail(plain).Emulated != emulated ||
		strings.Contains(info, "microvm (emulated") != emulated {
		t.Fatalf("the server emulates: %t, but the sandbox's info is %s", emulated, info)
	}
	if !emulated {
		users.NewKeyHolder(t, server, "hard").CreateSandbox(nil)
		return
	}
	admin.Call("DELETE /sandboxes/"+plain, nil, nil)

	const refusal = "no hardware boundary"
	hard := users.NewKeyHolder(t, server, "hard")
	hard.IsRefused("POST /sandboxes", harness.JSON{}, 400, refusal)
	hard.IsRefused("POST /api/execute", harness.JSON{"command": "true"}, 400, refusal)
	tasks := users.NewTasks(t, server)
	task, _ := tasks.Runs(harness.JSON{"command": "true", "profile": "hard"}, "sandbox_refused")
	tasks.Blames(task, refusal)

	id := soft.CreateSandbox(harness.JSON{"memoryMB": 256, "timeout": 3600})
	soft.Call("POST /sandboxes/"+id+"/pause", nil, nil)
	allowing := server.Options.Flags
	server.Options.Flags = serve("profiles: {soft: {runtime: microvm}}").Flags
	server.Restart(t)
	soft.IsRefused("POST /sandboxes/"+id+"/connect", nil, 400, refusal)
	server.Options.Flags = allowing
	server.Restart(t)
	harness.WantSame(t, soft.Run(id, "echo back"), "back")
}
