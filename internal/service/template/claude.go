package template

import (
	"embed"

	"cubby/internal/model"
	"cubby/internal/service/template/build"
)

// claudePackages pins every package by its hash. After a change to package.json, run there:
//
//	npm install --package-lock-only --omit-lockfile-registry-resolved
//
//go:embed claude/package.json claude/package-lock.json
var claudePackages embed.FS

// claudeRecipe is built only on request, since its packages have a licence of their own.
func claudeRecipe() Recipe {
	return Recipe{
		Name:      "claude",
		Size:      model.Size{CPUs: 2, MemoryMB: 2048, DiskMB: 10240},
		OnRequest: true,
		Steps: []build.Step{
			build.Embedded(claudePackages, "claude", "/opt/claude", 0o644),
			build.RunAsRoot(installClaude).Titled("Installing the Claude Agent SDK and CLI"),
			build.Env("DISABLE_AUTOUPDATER", "1"),
		},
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
