package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
)

// addTools lists every tool: its name, title, effect, function and description.
func addTools(s *sdk.Server) {
	add(s, "sandbox_create", "Create a sandbox", additive, caller.create,
		"Start an isolated Linux machine with Python, Node, git and a compiler. It is deleted when its time runs out.")
	add(s, "sandbox_list", "List sandboxes", readOnly, caller.list,
		"List the sandboxes that this key can use, newest first, whoever created them.")
	add(s, "sandbox_info", "Describe a sandbox", readOnly, caller.describe,
		"Give a sandbox's template, runtime, state, metadata and deadline.")
	add(s, "sandbox_kill", "Delete a sandbox", destructive|idempotent, caller.kill,
		"Delete a running or paused sandbox, with its files and processes.")
	add(s, "sandbox_keep_alive", "Set a sandbox's lifetime", additive, caller.keepAlive,
		"Set how much longer a sandbox lives, counted from now.")
	add(s, "sandbox_pause", "Pause a sandbox", additive|idempotent, caller.pause,
		"Stop a sandbox and keep its files until sandbox_resume, and its memory and processes if its runtime can.")
	add(s, "sandbox_resume", "Resume a sandbox", additive|idempotent, caller.resume,
		"Continue a paused sandbox where it stopped. One that runs is kept alive.")

	add(s, "sandbox_get_url", "Get a port's URL", readOnly, caller.portURL,
		"Give the URL at which a server that listens in the sandbox is reached from outside.")
	add(s, "sandbox_upload_url", "Get an upload URL", additive, inSandbox(uploadURL),
		"Give a short-lived URL that takes files into a directory, with no key. For binary or large files.")
	add(s, "sandbox_download_url", "Get a download URL", readOnly, inSandbox(downloadURL),
		"Give a short-lived URL that serves one file, with no key. For binary or large files.")

	add(s, "sandbox_exec", "Run a command", runsCode, inSandbox(execute),
		"Run a shell command and wait for it. One that fails or times out still gives its exit code and output. "+
			"Each stream is cut to 100 KB.")
	add(s, "sandbox_exec_background", "Start a command", runsCode, inSandbox(startInBackground),
		"Start a shell command with no time limit, such as a server, and return at once. "+
			"sandbox_process_output reads what it prints.")
	add(s, "sandbox_process_list", "List commands", readOnly, inSandbox(listProcesses),
		"List the commands that are still running, without the processes that they have started.")
	add(s, "sandbox_process_kill", "Kill a command", destructive|idempotent, inSandbox(killProcess),
		"Kill a running command, and the processes that it has started, with SIGKILL.")
	add(s, "sandbox_process_output", "Read a command's output", readOnly, inSandbox(readOutput),
		"Read or search the output of a background command, or the part that sandbox_exec cut, 100 KB at a time. "+
			"Pass nextOffset as the next call's offset to get only what is new.")

	add(s, "sandbox_file_list", "List a directory", readOnly, inSandbox(listDir),
		"List one level of a directory by name, 1,000 entries at a time.")
	add(s, "sandbox_file_mkdir", "Make a directory", additive|idempotent, inSandbox(makeDir),
		"Make a directory and its parents. It may exist already.")
	add(s, "sandbox_file_remove", "Remove a path", destructive|idempotent, inSandbox(remove),
		"Delete a file, or a directory with all that it holds. A missing path is an error.")
	add(s, "sandbox_file_info", "Describe a path", readOnly, inSandbox(statPath),
		"Give the type, size, mode, owner and time of a file, directory or link.")
	add(s, "sandbox_file_exists", "Check a path", readOnly, inSandbox(checkPath),
		"Say whether a path exists.")
	add(s, "sandbox_file_rename", "Rename a path", additive, inSandbox(rename),
		"Rename or move a file or directory. The new path must not exist.")

	add(s, "sandbox_file_read", "Read a file", readOnly, inSandbox(readFile),
		"Read a text file. One over 200 KB gives its start and end; offset and limit read any part of it.")
	add(s, "sandbox_file_write", "Write a file", destructive|idempotent, inSandbox(writeFile),
		"Write text to a file, replacing what it held, and make its directories.")
	add(s, "sandbox_file_edit", "Edit a file", destructive, inSandbox(editFile),
		"Replace exact text in a file. Unless replaceAll is set, the text must occur once; otherwise nothing changes.")
	add(s, "sandbox_file_search", "Search files", readOnly, inSandbox(search),
		"Find the lines of text files that match a pattern or, with only a glob, files by name. "+
			"Skips .git and node_modules below path. Gives 1,000 matches at a time.")

	add(s, "sandbox_git_clone", "Clone a repository", additive|openWorld, withGitAccess(clone),
		"Clone a repository into the sandbox. With a git token set up, private HTTPS repositories work; "+
			"put no credential in the URL.")
	add(s, "sandbox_git_status", "Show git's status", readOnly, inSandbox(gitStatus),
		"Give the branch, how far it is from its upstream, and the changed files.")
	add(s, "sandbox_git_commit", "Commit", additive, inSandbox(commit),
		"Stage files, by default all changes, and commit.")
	add(s, "sandbox_git_push", "Push", additive|openWorld, withGitAccess(push),
		"Push a branch to a remote. It never forces.")
	add(s, "sandbox_git_branch", "List, create or switch branches", additive, inSandbox(branch),
		"List the local branches, create one without switching to it, or check one out.")
	add(s, "sandbox_git_pull", "Pull", additive|openWorld, withGitAccess(pull),
		"Fetch a branch, by default the upstream, and merge it into the current one.")
	add(s, "sandbox_git_init", "Start a repository", additive|idempotent, inSandbox(gitInit),
		"Make an empty repository, and its directory.")

	add(s, "sandbox_snapshot", "Take a snapshot", additive, caller.snapshot,
		"Save a sandbox's files while it runs on, and its memory and processes if its runtime can. "+
			"Roll back to the snapshot, diff against it, or create sandboxes from it.")
	add(s, "sandbox_fork", "Fork a sandbox", additive, caller.fork,
		"Start independent copies of a sandbox, with its files and running processes, to try several things at once.")
	add(s, "sandbox_rollback", "Roll back to a snapshot", destructive|idempotent, caller.rollback,
		"Return a sandbox to a snapshot, under the same id. All that has happened in it since is lost.")
	add(s, "sandbox_diff", "Show changed files", readOnly, caller.diff,
		"List the files that were added, changed or removed since a snapshot, or since the sandbox was created.")

	add(s, "sandbox_run_code", "Run a code cell", runsCode, inSandbox(runCode),
		"Run code as a notebook cell: variables last from call to call, and plots come back as images. "+
			"The sandbox must be created with templateId code-interpreter-v1.")
	add(s, "execute_in_sandbox", "Run once in a new sandbox", runsCode, caller.executeOnce,
		"Run a shell command, or code, in a new sandbox that is deleted afterwards. "+
			"Takes input files, and returns plots and chosen files. Calls that name one session share a sandbox.")

	add(s, "request_escalation", "Ask for a stronger sandbox", additive|openWorld, caller.requestEscalation,
		"Ask for a separate sandbox of a stronger profile, for a limited time, when yours may not do what the task needs. "+
			"Policy grants or denies it, or holds it for a person.")
	add(s, "escalation_status", "Check an escalation", readOnly, caller.escalationStatus,
		"Say where an escalation stands, and optionally wait for a person's decision.")
	add(s, "release_escalation", "Release an escalation", destructive|idempotent, caller.releaseEscalation,
		"Delete a granted sandbox once its work is done, or withdraw a pending request.")
}

// effect is what a tool may do, from which clients decide whether to ask a person.
type effect int

const (
	readOnly effect = 1 << iota
	additive
	destructive
	// idempotent tools change nothing when they are called again.
	idempotent
	openWorld

	runsCode = destructive | openWorld
)

// A result is shown as indented JSON, unless it has one of these methods.
type (
	textResult  interface{ text() string }
	imageResult interface{ imageContent() []sdk.Content }
	// An exitResult that failed is an error that still has output to show.
	exitResult interface{ failed() bool }
)

type (
	toolFunc[In, Out any]    = func(caller, context.Context, In) (Out, error)
	sandboxFunc[In, Out any] = func(context.Context, *client.Sandbox, In) (Out, error)
	sandboxInput             interface{ id() string }
)

func add[In, Out any](s *sdk.Server, name, title string, effect effect, run toolFunc[In, Out], description string) {
	described := &sdk.Tool{
		Name: name, Title: title, Description: description, InputSchema: inputSchema[In](),
		Annotations: &sdk.ToolAnnotations{
			ReadOnlyHint:    effect&readOnly != 0,
			DestructiveHint: new(effect&destructive != 0),
			IdempotentHint:  effect&(readOnly|idempotent) != 0,
			OpenWorldHint:   new(effect&openWorld != 0),
		},
	}
	sdk.AddTool(s, described, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := run(ctx.Value(callerKey{}).(caller), ctx, in)
		if err != nil {
			text := &sdk.TextContent{Text: "Error: " + truncate(err.Error(), maxStreamBytes)}
			return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{text}}, out, nil
		}
		return toolResult(out), out, nil
	})
}

func toolResult(out any) *sdk.CallToolResult {
	text := &sdk.TextContent{}
	if result, ok := out.(textResult); ok {
		text.Text = result.text()
	} else {
		text.Text = indented(out)
	}
	shown := &sdk.CallToolResult{Content: []sdk.Content{text}}
	if result, ok := out.(imageResult); ok {
		shown.Content = append(shown.Content, result.imageContent()...)
	}
	if result, ok := out.(exitResult); ok {
		shown.IsError = result.failed()
	}
	return shown
}

func indented(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // The SDK encodes the same value next, and reports a failure.
	return strings.TrimSuffix(text.String(), "\n")
}

// confirmation is the result of a tool that only reports success.
type confirmation struct {
	Message string `json:"message"`
}

func (s confirmation) text() string { return s.Message }

func confirm(format string, args ...any) confirmation {
	return confirmation{fmt.Sprintf(format, args...)}
}

// target is the parameter that most tools begin with.
type target struct {
	SandboxID string `json:"sandboxId" jsonschema:"The id from sandbox_create or sandbox_list"`
}

func (t target) id() string { return t.SandboxID }

// inSandbox makes a tool of a function that works in a running sandbox.
func inSandbox[In sandboxInput, Out any](run sandboxFunc[In, Out]) toolFunc[In, Out] {
	return func(c caller, ctx context.Context, in In) (out Out, err error) {
		info, err := c.running(ctx, in.id())
		if err != nil {
			return out, err
		}
		return run(ctx, c.api.Sandbox(info.SandboxID, info.EnvdAccessToken), in)
	}
}
