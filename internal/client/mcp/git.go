package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/util/textcut"
)

const (
	gitTimeout    = 10 * time.Minute
	defaultRemote = "origin"
)

// git runs git in a repository and returns what it printed. No shell sees the arguments.
func git(ctx context.Context, sandbox *client.Sandbox, repo string, args ...string) (string, error) {
	command := client.Argv(append([]string{"git"}, args...)...)
	command.Dir, command.Env = repo, map[string]string{"GIT_TERMINAL_PROMPT": "0"}
	stdout, stderr := &textcut.HeadTail{Limit: maxEditedBytes}, &textcut.HeadTail{Limit: maxStreamBytes}
	exit, err := sandbox.Exec(ctx, command, client.ExecOptions{Stdout: stdout, Stderr: stderr, Timeout: gitTimeout})
	switch {
	case err != nil:
		return "", err
	case exit.Code != 0:
		return "", fmt.Errorf("git failed (%s):\n%s", exit.Reason,
			strings.TrimSpace(bufferText(stderr, nil)+bufferText(stdout, nil)))
	case stdout.Truncated():
		return "", fmt.Errorf("git printed more than %d MiB: run it with sandbox_exec", maxEditedBytes>>20)
	}
	return bufferText(stdout, nil), nil
}

// checkNames rejects names that git would read as an option, or as a refspec that forces or deletes.
func checkNames(names ...string) error {
	for _, name := range names {
		if strings.HasPrefix(name, "-") || strings.HasPrefix(name, "+") || strings.HasPrefix(name, ":") {
			return fmt.Errorf("%q is not the name of a branch or remote", name)
		}
	}
	return nil
}

type repoInput struct {
	target
	RepoPath string `json:"repoPath" jsonschema:"The repository's directory"`
}

type cloneInput struct {
	target
	RepoURL string `json:"repoUrl"`
	Path    string `json:"path,omitempty" default:"/home/user/repo"`
	Branch  string `json:"branch,omitempty" jsonschema:"By default the repository's own"`
	Depth   int    `json:"depth,omitempty" default:"1" jsonschema:"How many commits to fetch; 0 means all"`
}

type cloned struct {
	Message string `json:"message"`
	RepoURL string `json:"repoUrl"`
	Path    string `json:"path"`
	Branch  string `json:"branch"`
	Depth   any    `json:"depth" jsonschema:"A number, or full"`
}

func clone(ctx context.Context, sandbox *client.Sandbox, in cloneInput) (cloned, error) {
	out := cloned{"Repository cloned", in.RepoURL, in.Path, cmp.Or(in.Branch, "default"), "full"}
	args := []string{"clone"}
	if in.Branch != "" {
		args = append(args, "--branch="+in.Branch)
	}
	if in.Depth > 0 {
		args, out.Depth = append(args, "--depth="+strconv.Itoa(in.Depth)), in.Depth
	}
	_, err := git(ctx, sandbox, "", append(args, "--", in.RepoURL, in.Path)...)
	return out, err
}

type commitInput struct {
	repoInput
	Message     string   `json:"message"`
	Files       []string `json:"files,omitempty" jsonschema:"What to stage; by default everything"`
	AuthorName  string   `json:"authorName,omitempty"`
	AuthorEmail string   `json:"authorEmail,omitempty"`
}

type committed struct {
	Message       string `json:"message"`
	CommitMessage string `json:"commitMessage"`
	FilesStaged   any    `json:"filesStaged" jsonschema:"The list of files, or all"`
	Commit        string `json:"commit" jsonschema:"The new commit's hash"`
}

func commit(ctx context.Context, sandbox *client.Sandbox, in commitInput) (committed, error) {
	out := committed{Message: "Changes committed", CommitMessage: in.Message, FilesStaged: "all"}
	if len(in.Files) > 0 {
		out.FilesStaged = in.Files
	}
	if _, err := git(ctx, sandbox, in.RepoPath, append([]string{"add", "--all", "--"}, in.Files...)...); err != nil {
		return out, err
	}
	var args []string
	if in.AuthorName != "" {
		args = append(args, "-c", "user.name="+in.AuthorName)
	}
	if in.AuthorEmail != "" {
		args = append(args, "-c", "user.email="+in.AuthorEmail)
	}
	if _, err := git(ctx, sandbox, in.RepoPath, append(args, "commit", "--message="+in.Message)...); err != nil {
		return out, err
	}
	hash, err := git(ctx, sandbox, in.RepoPath, "rev-parse", "HEAD")
	out.Commit = strings.TrimSpace(hash)
	return out, err
}

type remoteInput struct {
	repoInput
	Remote string `json:"remote,omitempty" jsonschema:"By default origin"`
	Branch string `json:"branch,omitempty" jsonschema:"By default the current one"`
}

type remoteResult struct {
	Message string `json:"message"`
	Remote  string `json:"remote"`
	Branch  string `json:"branch"`
}

func (in remoteInput) result(message string) remoteResult {
	return remoteResult{message, cmp.Or(in.Remote, defaultRemote), cmp.Or(in.Branch, "current")}
}

type pushInput struct {
	remoteInput
	SetUpstream bool `json:"setUpstream,omitempty" default:"true" jsonschema:"Make the pushed branch the upstream"`
}

func push(ctx context.Context, sandbox *client.Sandbox, in pushInput) (remoteResult, error) {
	out := in.result("Pushed")
	if err := checkNames(in.Remote, in.Branch); err != nil {
		return out, err
	}
	args := []string{"push"}
	if in.SetUpstream {
		args = append(args, "--set-upstream")
	}
	_, err := git(ctx, sandbox, in.RepoPath, append(args, out.Remote, cmp.Or(in.Branch, "HEAD"))...)
	if err == nil && in.SetUpstream {
		err = track(ctx, sandbox, in.RepoPath, out.Remote, cmp.Or(in.Branch, "HEAD"))
	}
	return out, err
}

// track makes a pushed branch's upstream usable in a shallow clone, which
// fetches one branch and so has no copy of any other.
func track(ctx context.Context, sandbox *client.Sandbox, repo, remote, branch string) error {
	_, err := sandbox.Output(ctx, client.Command{Dir: repo, Program: "/bin/sh", Args: []string{"-c", `
		git rev-parse --verify --quiet "$2@{upstream}" && exit
		name=$(git rev-parse --verify --quiet --abbrev-ref "$2") && git config "remote.$1.url" || exit 0
		git remote set-branches --add "$1" "$name" && git update-ref "refs/remotes/$1/$name" "$name"`, "sh", remote, branch}})
	return err
}

func pull(ctx context.Context, sandbox *client.Sandbox, in remoteInput) (remoteResult, error) {
	out := in.result("Pulled")
	if err := checkNames(in.Remote, in.Branch); err != nil {
		return out, err
	}
	args := []string{"pull", "--no-rebase", "--no-edit"}
	if in.Remote != "" && in.Branch == "" {
		current, err := git(ctx, sandbox, in.RepoPath, "symbolic-ref", "HEAD")
		if err != nil {
			return out, err
		}
		in.Branch = strings.TrimSpace(current)
	}
	if in.Branch != "" {
		args = append(args, out.Remote, in.Branch)
	}
	_, err := git(ctx, sandbox, in.RepoPath, args...)
	return out, err
}

type branchInput struct {
	repoInput
	Action     string `json:"action" enum:"list create checkout"`
	BranchName string `json:"branchName,omitempty" jsonschema:"For create and checkout"`
	Offset     int    `json:"offset,omitempty" jsonschema:"For list: how many to skip"`
}

type branches struct {
	Message       string   `json:"message,omitempty" jsonschema:"For create and checkout"`
	Branches      []string `json:"branches,omitzero"`
	CurrentBranch string   `json:"currentBranch,omitempty"`
	pagination
}

func (b branches) text() string { return cmp.Or(b.Message, indented(b)) }

func branch(ctx context.Context, sandbox *client.Sandbox, in branchInput) (out branches, err error) {
	if err := checkNames(in.BranchName); err != nil {
		return out, err
	}
	switch {
	case in.Action == "list":
		return listBranches(ctx, sandbox, in)
	case in.BranchName == "":
		err = errors.New("branchName is required to create or check out a branch")
	case in.Action == "create":
		out.Message = "Created branch " + in.BranchName
		_, err = git(ctx, sandbox, in.RepoPath, "branch", in.BranchName)
	default:
		out.Message = "Switched to branch " + in.BranchName
		// Without the dashes, the name of a file would undo its changes.
		_, err = git(ctx, sandbox, in.RepoPath, "checkout", in.BranchName, "--")
	}
	return out, err
}

func listBranches(ctx context.Context, sandbox *client.Sandbox, in branchInput) (out branches, err error) {
	names, err := git(ctx, sandbox, in.RepoPath, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
	if err != nil {
		return out, err
	}
	current, err := git(ctx, sandbox, in.RepoPath, "branch", "--show-current")
	out.Branches, out.pagination = page(strings.Fields(names), in.Offset, identity)
	out.CurrentBranch = strings.TrimSpace(current)
	return out, err
}

type initialized struct {
	Message string `json:"message"`
	Path    string `json:"path"`
}

func gitInit(ctx context.Context, sandbox *client.Sandbox, in pathInput) (initialized, error) {
	_, err := git(ctx, sandbox, "", "init", "--", in.Path)
	return initialized{"Repository initialized", in.Path}, err
}
