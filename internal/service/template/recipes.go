package template

import (
	"embed"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/build"
)

// The lock file pins every package by its hash. After a change to package.json, run there:
//
//	npm install --package-lock-only --omit-lockfile-registry-resolved
//
//go:embed recipes/interpreter claude/package.json claude/package-lock.json
var recipeFiles embed.FS

// recipes lists the built-in templates, base first.
func recipes() []*builtIn {
	const interpreterDir = "/usr/local/src/interpreter"
	large := model.Size{CPUs: 2, MemoryMB: 2048, DiskMB: 10240}
	return []*builtIn{
		{name: Base, size: sandbox.DefaultSize},
		// The agent starts the Jupyter kernel for Python before the memory snapshot, in any template that has one.
		{name: "code-interpreter-v1", aliases: []string{"python"}, size: large, steps: []build.Step{
			build.Embedded(recipeFiles, "recipes/interpreter", interpreterDir, 0o644),
			// A single command, since an image is written before each one.
			build.Run("bash " + interpreterDir + "/install.sh").Titled("Installing kernels, packages and fonts"),
		}},
		// Built only on request, since its packages have a licence of their own.
		{name: "claude", size: large, onRequest: true, steps: []build.Step{
			build.Embedded(recipeFiles, "claude", "/opt/claude", 0o644),
			build.RunAsRoot(installClaude).Titled("Installing the Claude Agent SDK and CLI"),
			build.Env("DISABLE_AUTOUPDATER", "1"),
		}},
	}
}

const installClaude = `set -e
cd /opt/claude
npm ci --no-audit --no-fund --no-update-notifier --cache /tmp/npm
# The hidden lock file may name the host's registry, and Debian's npm also installs the programs for musl.
rm -rf /tmp/npm /tmp/node-compile-cache node_modules/.package-lock.json node_modules/@anthropic-ai/*-musl
# Node looks for packages in every folder above a script, so any script can import those in /node_modules.
ln -s /opt/claude/node_modules /node_modules
ln -s /opt/claude/node_modules/.bin/claude /usr/local/bin/claude
claude=$(readlink -f /usr/local/bin/claude)
# The SDK brings the same large program again.
for copy in node_modules/@anthropic-ai/*-linux-*/claude; do
	if [ ! "$claude" -ef "$copy" ] && cmp -s "$claude" "$copy"; then ln -f "$claude" "$copy"; fi
done`
