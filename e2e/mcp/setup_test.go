package mcp

import (
	"encoding/json"
	"strings"
	"testing"

	"cubby/e2e/harness"
)

// setups reads each printed set-up as its client would, and starts what it says.
func setups(t *testing.T, server *harness.Server) {
	const (
		usual = `json.loads(text)["mcpServers"]["cubby"]`
		read  = "import json, shlex, sys, tomllib; text = sys.stdin.read(); print(json.dumps(%s))"
	)
	for client, entry := range map[string]string{
		"Claude Code": "json.loads(shlex.split(text)[-1])", "claude-desktop": usual, "cursor": usual, "windsurf": usual,
		"cline": usual, "continue": usual,
		"vscode": `json.loads(text)["servers"]["cubby"]`, "codex": `tomllib.loads(text)["mcp_servers"]["cubby"]`,
		"zed": `json.loads(text)["context_servers"]["cubby"]`, "perplexity": "json.loads(text)",
	} {
		printed := server.CLI(t, "mcp", "config", client, "--git-host", gitHost)
		parse := server.Command(harness.Python(t, "newest"), "-c", strings.Replace(read, "%s", entry, 1))
		parse.Stdin = strings.NewReader(printed.Stdout)
		var launch struct {
			Command string
			Args    []string
			Env     map[string]string
		}
		if err := json.Unmarshal([]byte(harness.Run(t, parse).Stdout), &launch); err != nil ||
			launch.Env["CUBBY_GIT_HOST"] != gitHost {
			t.Fatalf("%s: %v: %s", client, err, printed)
		}
		cmd := server.Command(launch.Command, launch.Args...)
		cmd.Env = nil
		for name, value := range launch.Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		connect(t, server, overCommand(cmd)).call("sandbox_list", nil)
	}
	if printed := server.CLI(t, "mcp", "config", "emacs"); printed.ExitCode != 1 ||
		!strings.Contains(printed.Stderr, "claude-code") {
		t.Errorf("an unknown client: %s", printed)
	}
}
