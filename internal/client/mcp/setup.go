package mcp

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"cubby/internal/util/shellquote"
)

// Launch is how a client starts the server on standard input and output.
type Launch struct {
	Type    string            `json:"type,omitempty"`
	Command string            `json:"command"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
}

// apps are the programs that can use MCP servers.
var apps = []struct {
	name, place string
	format      func(Launch) string
}{
	{"claude-code", "run this command", claudeCommand},
	{"claude-desktop", "merge this into claude_desktop_config.json (Settings, Developer, Edit Config)", under("mcpServers", "")},
	{"cursor", "merge this into ~/.cursor/mcp.json", under("mcpServers", "")},
	{"vscode", "merge this into the file that the command `MCP: Open User Configuration` opens", under("servers", "stdio")},
	{"codex", "add this to ~/.codex/config.toml", codexTable},
	{"windsurf", "merge this into ~/.codeium/windsurf/mcp_config.json", under("mcpServers", "")},
	{"cline", "merge this into cline_mcp_settings.json (MCP Servers, Configure)", under("mcpServers", "")},
	{"continue", "save this as ~/.continue/mcpServers/cubby.json", under("mcpServers", "")},
	{"zed", "merge this into ~/.config/zed/settings.json", under("context_servers", "")},
	{
		"perplexity", "paste this under Settings, Connectors, Add Connector, Advanced, in the Mac app",
		func(l Launch) string { return indented(l) },
	},
}

// Clients returns the names of the MCP clients that Setup knows.
func Clients() (names []string) {
	for _, each := range apps {
		names = append(names, each.name)
	}
	return names
}

var bareName = strings.NewReplacer(" ", "", "-", "", "_", "").Replace

// Setup returns the text that adds Cubby to a client, and says where it goes.
func Setup(client string, launch Launch) (text, place string, err error) {
	for _, each := range apps {
		if strings.EqualFold(bareName(each.name), bareName(client)) {
			return each.format(launch), each.place, nil
		}
	}
	return "", "", fmt.Errorf("unknown client %q: choose one of %s", client, strings.Join(Clients(), ", "))
}

func under(key, transport string) func(Launch) string {
	return func(l Launch) string {
		l.Type = transport
		return indented(map[string]map[string]Launch{key: {"cubby": l}})
	}
}

func claudeCommand(l Launch) string {
	l.Type = "stdio"
	return "claude mcp add-json --scope user cubby " + shellquote.Quote(indented(l))
}

// codexTable writes TOML, whose strings take JSON's escapes.
func codexTable(l Launch) string {
	args := make([]string, len(l.Args))
	for i, arg := range l.Args {
		args[i] = indented(arg)
	}
	// Codex's default tool timeout is one minute, which is less than a command's own timeout.
	table := fmt.Sprintf("[mcp_servers.cubby]\ncommand = %s\nargs = [%s]\ntool_timeout_sec = 660\n\n"+
		"[mcp_servers.cubby.env]", indented(l.Command), strings.Join(args, ", "))
	for _, name := range slices.Sorted(maps.Keys(l.Env)) {
		table += fmt.Sprintf("\n%s = %s", name, indented(l.Env[name]))
	}
	return table
}
