//go:build microvm

package runtime

import (
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

func TestMicroVMContract(t *testing.T) { keepsTheContract(t, "microvm") }

func TestMicroVMWithTheSDKs(t *testing.T) { servesTheSDKs(t, "microvm") }

func TestMicroVMChoice(t *testing.T) {
	options := users.WithProfiles(t,
		"profiles: {hard: {runtime: microvm, allow-emulation: true, template: web, pool-size: 1, volumes: '*'}, "+
			"pinned: {template: web, allow-emulation: true}}")
	options.Flags = append(options.Flags, "--allow-emulation", "--pool-size", "0")
	server := harness.Start(t, options)
	admin := users.Admin(t, server)
	admin.Exits(0, "Preparing the runtime microvm", "template", "prepare", "--runtime", "microvm", "base")
	admin.Dockerfile("FROM base")
	admin.OK("template", "build", "web")
	pinned := users.NewKeyHolder(t, server, "pinned")
	old := pinned.CreateSandbox(harness.JSON{"timeout": 3600})
	oldMemory := pinned.Snapshot(old, nil).SnapshotID
	admin.OK(append([]string{"template", "build", "web", "--runtime", "microvm"}, serviceFlags...)...)
	admin.IsRefused("POST /sandboxes", harness.JSON{"profile": "pinned", "runtime": "gvisor"}, 403, "weaker than its template's")
	pinned.IsRefused("POST /sandboxes", harness.JSON{"templateID": oldMemory}, 403, "weaker than its template's")
	pinned.IsRefused("POST /sandboxes/"+old+"/fork", nil, 403, "no longer allows")

	admin.AwaitPool("web", "microvm")
	plain := admin.CreateSandbox(harness.JSON{"profile": "hard", "timeout": 3600})
	admin.RunsUnder(plain, "microvm")
	admin.Run(plain, "echo saved >note")
	memory := admin.Snapshot(plain, harness.JSON{"memory": true}).SnapshotID
	admin.Mentions("/home/user/note", "sandbox", "diff", plain)

	t.Run("a rollback leads to no weaker runtime", func(t *testing.T) {
		admin := users.Admin(t, server)
		weak, strong := admin.CreateSandbox(nil), admin.CreateSandbox(harness.JSON{"runtime": "microvm"})
		admin.Exits(1, "weaker than the sandbox's", "sandbox", "rollback", strong, admin.Snapshot(weak, nil).SnapshotID)
		admin.OK("sandbox", "rollback", weak, memory)
		admin.RunsUnder(weak, "microvm")
	})

	t.Run("modules load, also after a restore", func(t *testing.T) {
		users.Admin(t, server).Outputs(plain,
			`sudo python3 -c 'import socket; socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)'; `+
				`grep -c ^af_alg /proc/modules`, "1")
	})

	t.Run("the files of saved memory can be had", func(t *testing.T) {
		admin := users.Admin(t, server)
		admin.OK("sandbox", "pause", plain)
		admin.Mentions("/home/user/note", "sandbox", "diff", plain)
	})

	t.Run("with a volume it boots afresh, and saves files", func(t *testing.T) {
		admin := users.Admin(t, server)
		const why = "cannot save memory while the volume"
		mounts, before := admin.NewMount(), admin.AwaitPool("web", "microvm")
		admin.IsRefused("POST /sandboxes", harness.JSON{"templateID": memory, "volumeMounts": mounts}, 400,
			"only at a fresh boot")
		id := admin.CreateSandbox(harness.JSON{"profile": "hard", "volumeMounts": mounts, "timeout": 3600})
		if after := admin.AwaitPool("web", "microvm"); after.Hits != before.Hits || admin.Detail(id).SavesMemory {
			t.Errorf("the pool was %+v, and is %+v; the sandbox is %+v", before, after, admin.Detail(id))
		}
		admin.Outputs(id, "echo kept | tee note >/data/note; cat /tmp/service", "up")
		admin.IsRefused("POST /sandboxes/"+id+"/pause", harness.JSON{"memory": true}, 400, why)
		admin.IsRefused("POST /sandboxes/"+id+"/fork", nil, 400, why)
		admin.Exits(1, "only at a fresh boot", "sandbox", "rollback", id, memory)
		server.Restart(t)
		admin.Outputs(id, "echo $(cat note /data/note)", "kept kept")
		admin.Mentions(why, "sandbox", "logs", id)
	})
}
