package cli

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
	"cubby/internal/proto/rest"
	"cubby/internal/util/duration"
	"cubby/internal/util/shellquote"
)

const (
	// webhookSecretVariable keeps the secret off the command line.
	webhookSecretVariable = "CUBBY_WEBHOOK_SECRET"
	// timeoutExitCode is the exit code of timeout(1).
	timeoutExitCode = 124
	// maxInputBytes is the server's limit, known here so as not to read a huge directory in vain.
	maxInputBytes = 16 << 20
)

type taskFlags struct {
	task              rest.NewTask
	expect            pairs
	git               rest.TaskGit
	put, secrets      []string
	timeout           time.Duration
	webhook, key, dir string
	detach            bool
}

func taskRunCommand() *cobra.Command {
	f := new(taskFlags)
	cmd := &cobra.Command{
		Use: "run [flags] [--] PROGRAM [ARG...]", Short: "Start a task, and follow it to its end",
		Long: `Start a task, and follow it to its end. Ctrl-C only stops following.

The arguments reach the program exactly as they are. For pipes, wildcards and
variables, give shell text with -c.

The exit code is 0 if the task succeeded, the command's own if that failed, 124
at the deadline, and 125 for any other failure.`,
		Example: `  cubby task run --put report.py --artifact report.json -o results -- python report.py
  id=$(cubby task run -d --git https://github.com/you/app --timeout 30m -c 'npm ci && npm test')`,
		Args: cobra.ArbitraryArgs,
		RunE: withClient(f.run),
	}
	flags := cmd.Flags()
	commandTextFlag(cmd, &f.task.Command)
	templateFlag(cmd, &f.task.Template)
	flags.StringVar(&f.task.Profile, "profile", "", "the profile to run under")
	runtimeFlag(cmd, &f.task.Runtime, sandboxRuntimeUsage)
	sizeFlags(cmd, &f.task.Size, &f.task.CPUCount, &f.task.MemoryMB, &f.task.DiskSizeMB)
	envFlag(cmd, &f.task.Envs)
	flags.VarP((*pairs)(&f.task.Metadata), "metadata", "m", "label the task (repeatable)")
	flags.StringArrayVar(&f.put, "put", nil, "copy this file or directory in first (repeatable)")
	flags.StringVar(&f.git.URL, "git", "", "clone the repository at this `URL`, and work in it")
	flags.StringVar(&f.git.Ref, "git-ref", "", "the branch, tag or commit to check out")
	flags.StringArrayVar(&f.secrets, "secret", nil,
		"add a secret to requests to its hosts, as `NAME[@HOST][:HEADER[=PREFIX]]`; by default a bearer token (repeatable)")
	flags.Var(duration.Flag(&f.timeout), "timeout", "give the task up after this long, waiting included (default 1h)")
	flags.StringArrayVarP(&f.task.Artifacts, "artifact", "a", nil, "a `path` or glob that the command must write (repeatable)")
	flags.Var(&f.expect, "expect", "the JSON that an artifact must hold, as PATH=JSON (repeatable)")
	flags.IntVar(&f.task.Retries, "retries", 0, "how many more attempts to make if the sandbox fails")
	flags.StringVar(&f.task.RetryOn, "retry-on", "", "any_failure also retries if the command or its artifacts fail")
	flags.StringVar(&f.task.Session, "session", "", "run in the sandbox that earlier tasks of the session with this `name` left")
	flags.StringVar(&f.webhook, "webhook", "", "tell this `URL` of the end, signed with $"+webhookSecretVariable)
	flags.StringVar(&f.key, "idempotency-key", "", "if a task was started with this `key`, follow that one")
	flags.StringVarP(&f.dir, "output", "o", "", "after success, save the artifacts beneath this `directory`")
	flags.BoolVarP(&f.detach, "detach", "d", false, "print the task's id, and leave it to run")
	cmd.MarkFlagsMutuallyExclusive("detach", "output")
	return cmd
}

func (f *taskFlags) run(c *invocation) error {
	request, err := f.request(c)
	if err != nil {
		return err
	}
	task, err := c.api.SubmitTask(c.ctx, request, f.key)
	if err != nil {
		return err
	}
	if f.detach {
		return c.show(task, row(task.ID))
	}
	id, follow := task.ID, client.TaskEventOptions{Follow: true}
	if c.wantJSON() {
		err = c.api.TaskEvents(c.ctx, id, follow, func(rest.TaskEvent) error { return nil })
	} else {
		c.notice("task %s", id)
		err = printTaskOutput(c, id, follow)
	}
	if err != nil {
		c.notice("the task goes on: `cubby task logs -f %s` follows it, and `cubby task cancel %[1]s` ends it", id)
		return err
	}
	if task, err = c.api.Task(c.ctx, id); err != nil {
		return err
	}
	if f.dir != "" && task.Error == nil {
		err = transfer.GetArtifacts(c.ctx, c.api, task, f.dir)
	}
	showErr := c.show(task)
	if task.Error != nil && !c.wantJSON() {
		c.notice("%s", task.Error.Message)
	}
	return cmp.Or(showErr, err, taskExitError(task))
}

func taskExitError(task rest.Task) error {
	switch {
	case task.Error == nil:
		return nil
	case task.Error.Code == "command_failed" && task.ExitCode != nil && *task.ExitCode > 0 && *task.ExitCode < 256:
		return exitCode(*task.ExitCode)
	case task.Status == rest.TaskStatusTimedOut:
		return exitCode(timeoutExitCode)
	}
	return exitCode(failureExitCode)
}

func (f *taskFlags) request(c *invocation) (task rest.NewTask, err error) {
	task = f.task
	if _, err := (&commandFlags{}).command(c); err != nil {
		return task, err
	}
	if len(c.args) > 0 {
		task.Command = shellquote.Join(c.args, "%")
	}
	if !utf8.ValidString(task.Command) {
		return task, errors.New("the command is not UTF-8: pass such bytes in a file")
	}
	if f.git != (rest.TaskGit{}) {
		task.Git = &f.git
	}
	if c.Flags().Changed("timeout") {
		task.TimeoutMs = new(f.timeout.Milliseconds())
	}
	if f.webhook != "" {
		task.Webhook = &rest.NewTaskWebhook{URL: f.webhook, Secret: strings.TrimSpace(os.Getenv(webhookSecretVariable))}
		if task.Webhook.Secret == "" {
			return task, errors.New("--webhook needs the secret to sign with, in " + webhookSecretVariable)
		}
	}
	for _, text := range f.secrets {
		task.Secrets = append(task.Secrets, parseTaskSecret(text))
	}
	for _, name := range slices.Sorted(maps.Keys(f.expect)) {
		if !json.Valid([]byte(f.expect[name])) {
			return task, fmt.Errorf(`--expect %s: %s is not JSON; quote it, as in '%[1]s={"ok": true}'`, name, f.expect[name])
		}
		task.Expect = append(task.Expect, rest.TaskExpectation{Artifact: name, JSON: json.RawMessage(f.expect[name])})
	}
	task.Files, err = readInputs(f.put)
	return task, err
}

func parseTaskSecret(text string) (secret rest.TaskSecret) {
	which, how, _ := strings.Cut(text, ":")
	secret.Header, secret.Prefix, _ = strings.Cut(how, "=")
	name, host, hasHost := strings.Cut(which, "@")
	secret.Name = name
	if hasHost {
		secret.Hosts = []string{host}
	}
	return secret
}

// readInputs reads files and directories, and names them as `cubby run --put` does.
func readInputs(paths []string) (files []rest.ExecuteFile, err error) {
	room := int64(maxInputBytes)
	add := func(local, remote string) error {
		info, err := os.Stat(local)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file", local)
		}
		room -= info.Size()
		if room < 0 {
			return fmt.Errorf("a task takes %s of files at most; put more in a repository or a template",
				formatBytes(maxInputBytes))
		}
		content, err := os.ReadFile(local)
		encoded := base64.StdEncoding.EncodeToString(content)
		files = append(files, rest.ExecuteFile{Path: remote, Content: encoded, Encoding: rest.ExecuteEncodingBase64})
		return err
	}
	for _, given := range paths {
		top, err := filepath.EvalSymlinks(given)
		if err == nil {
			err = filepath.WalkDir(top, func(local string, entry fs.DirEntry, err error) error {
				if err != nil || entry.IsDir() {
					return err
				}
				within, err := filepath.Rel(top, local)
				if err != nil {
					return err
				}
				return add(local, path.Join(filepath.ToSlash(sharedName(given)), filepath.ToSlash(within)))
			})
		}
		if err != nil {
			return nil, fmt.Errorf("--put %s: %w", given, err)
		}
	}
	return files, nil
}
