package mcp

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/e2e/harness"
)

// published runs every tool of the npm package against Cubby, and the same calls
// against ours, which must take each parameter and give each field.
func published(t *testing.T, server *harness.Server, remote gitServer) {
	theirs := connect(t, server,
		overCommand(server.Command("node", harness.NodeModules(t)+"/e2b-sandbox-mcp/dist/index.js"), "GITHUB_TOKEN="+gitToken))
	ours := connect(t, server, overStdio(t, server, access{key: harness.APIKey, gitToken: gitToken}))
	theirTools, ourTools := theirs.tools(), ours.tools()
	ours.equal(len(theirTools), 29)
	for name, tool := range theirTools {
		want, got := parametersOf(t, tool), parametersOf(t, ourTools[name])
		ours.equal(args{name: got.Required}, args{name: want.Required})
		for parameter, schema := range want.Properties {
			ours.equal(args{name + " " + parameter: strings.Replace(got.Properties[parameter].Type, "integer", "number", 1)},
				args{name + " " + parameter: schema.Type})
		}
	}

	var answers [2][]result
	for i, name := range []string{"theirs", "ours"} {
		a := []agent{theirs, ours}[i]
		t.Run(name, func(t *testing.T) {
			a.T = t
			answers[i] = workday(a, remote)
		})
	}
	for name := range theirTools {
		if _, called := theirs.succeeded.Load(name); !called {
			t.Fatalf("no call of their %s succeeded", name)
		}
	}
	for i, got := range answers[1] {
		want := answers[0][i]
		for _, field := range fieldsOf(want.text) {
			if !slices.Contains(fieldsOf(got.text), field) {
				t.Errorf("%s lacks %s:\n%s\nTheirs gave:\n%s", got.tool, field, got.text, want.text)
			}
		}
	}
}

type parameters struct {
	Required   []string
	Properties map[string]struct{ Type string }
}

func parametersOf(t *testing.T, tool *sdk.Tool) (p parameters) {
	must(t, json.Unmarshal([]byte(encode(tool.InputSchema)), &p))
	slices.Sort(p.Required)
	return p
}

// fieldsOf names the fields of a JSON object, or of a list's first one.
func fieldsOf(text string) []string {
	var list []args
	if json.Unmarshal([]byte(text), &list) != nil && json.Unmarshal([]byte("["+text+"]"), &list) != nil {
		return nil
	}
	return slices.Collect(maps.Keys(list[0]))
}

func workday(a agent, remote gitServer) (answers []result) {
	call := func(tool string, with args) result {
		a.Helper()
		answers = append(answers, a.call("sandbox_"+tool, with))
		return answers[len(answers)-1]
	}
	id := call("create", args{"metadata": args{"a": "b"}}).has(args{"gitAuth": "configured"}).str("sandboxId")
	call("list", nil).says(id)
	a = a.in(id)
	call("info", nil).has(args{"templateId": "base"})
	call("keep_alive", args{"timeoutMs": 600_000}).says("600")
	call("exec", args{"command": "echo $A $PWD", "envs": args{"A": "b"}}).has(args{"stdout": "b /home/user\n"})
	pid := call("exec_background", args{"command": "sleep 50"}).num("pid")
	call("process_list", nil).says("sleep 50")
	call("process_kill", args{"pid": pid})
	call("get_url", args{"port": 8000}).says("8000-" + id)

	call("file_mkdir", args{"path": "/home/user/d"}).says("Directory created: /home/user/d")
	call("file_write", args{"path": "/home/user/d/a", "content": "text"}).says("File written: /home/user/d/a (4 bytes)")
	call("file_rename", args{"oldPath": "/home/user/d/a", "newPath": "/home/user/d/b"}).has(args{"type": "file"})
	a.equal(call("file_read", args{"path": "/home/user/d/b"}).text, "text")
	a.equal(call("file_list", args{"path": "/home/user/d"}).text, "[FILE] b")
	call("file_info", args{"path": "/home/user/d/b"}).has(args{"size": 4, "mode": 0o644, "type": "file"})
	a.equal(a.curl(call("download_url", args{"path": "/home/user/d/b"}).str("downloadUrl")), "text")
	a.curl("--form", "file=sent;filename=up", call("upload_url", nil).str("uploadUrl"))
	a.equal(a.sh("cat up"), "sent")
	call("file_remove", args{"path": "/home/user/d"}).says("Removed: /home/user/d")
	call("file_exists", args{"path": "/home/user/d"}).has(args{"exists": false})

	call("pause", nil)
	call("resume", nil).has(args{"gitAuth": "configured"})

	const repo = "/home/user/repo"
	name := remote.repository(a)
	call("git_init", args{"path": "/home/user/new"})
	call("git_clone", args{"repoUrl": "https://github.com/" + name + ".git"}).has(args{"path": repo, "depth": 1})
	a.sh("echo 3 > repo/file")
	call("git_status", args{"repoPath": repo}).has(args{"currentBranch": "main", "upstream": "origin/main",
		"unstagedCount": 1, "fileStatus": []args{
			{"name": "file", "status": "modified", "indexStatus": " ", "workingTreeStatus": "M", "staged": false},
		}})
	call("git_commit", args{"repoPath": repo, "message": "three"}).has(args{"filesStaged": "all"})
	call("git_pull", args{"repoPath": repo})
	call("git_push", args{"repoPath": repo})
	a.equal(remote.sh(a, "git -C "+name+".git show main:file"), "3")
	call("git_branch", args{"repoPath": repo, "action": "list"}).has(args{"branches": []string{"main"}})
	call("kill", nil).says(id)
	return answers
}
