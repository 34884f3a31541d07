package cli

import (
	"bytes"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/util/duration"
	"cubby/internal/util/shellquote"
)

const (
	// maxJSONOutput is how much of each stream --json holds.
	maxJSONOutput = 16 << 20
	// commandNotFound is the shell's exit code for a program that it cannot find.
	commandNotFound = 127
)

const commandHelp = `The arguments reach the program exactly as they are. For pipes, wildcards and
variables, give shell text with -c.

The exit code is the command's own, 128 plus the signal that ended it, or 125 if
Cubby itself failed. Ctrl-C goes to the command; a second one kills it.`

// commandFlags describe a command to run, for exec and for run.
type commandFlags struct {
	text, dir, user string
	env             map[string]string
	timeout         time.Duration
	stdin           bool
}

func (f *commandFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	commandTextFlag(cmd, &f.text)
	envFlag(cmd, &f.env)
	flags.Var(duration.Flag(&f.timeout), "timeout", "kill the command after this long (default: never)")
	flags.BoolVarP(&f.stdin, "stdin", "i", false, "pass standard input on (default: unless it is a terminal)")
	userFlag(cmd, &f.user)
}

// commandTextFlag prepares cmd to run the user's command, which is either -c or the arguments.
func commandTextFlag(cmd *cobra.Command, text *string) {
	cmd.Annotations = map[string]string{passesExitCode: ""}
	cmd.Flags().SetInterspersed(false) // Flags after the program's name are its own.
	cmd.Flags().StringVarP(text, "command", "c", "", "shell `text` to run, in place of a program and arguments")
}

func (f *commandFlags) command(c *invocation) (client.Command, error) {
	command := client.Argv(c.args...)
	switch hasText := c.Flags().Changed("command"); {
	case hasText && len(c.args) > 0:
		return command, c.usageError("give either -c or a program; quote the text of -c as one argument")
	case hasText:
		command = client.Shell(f.text)
	case len(c.args) == 0:
		return command, c.usageError("the command is missing")
	}
	command.Env, command.Dir = f.env, f.dir
	return command, nil
}

// outcome is what --json prints of a command.
type outcome struct {
	ExitCode  int    `json:"exitCode"`
	Reason    string `json:"reason,omitempty"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	Truncated bool   `json:"truncated,omitempty"`
}

// err ends cubby with the command's exit code.
func (o outcome) err() error {
	if o.ExitCode == 0 {
		return nil
	}
	if o.ExitCode < 0 || o.ExitCode > 255 { // The system would cut 256 down to success.
		return exitCode(255)
	}
	return exitCode(o.ExitCode)
}

// capture keeps a stream's first maxJSONOutput bytes.
type capture struct {
	kept      bytes.Buffer
	truncated bool
}

func (c *capture) Write(p []byte) (int, error) {
	room := maxJSONOutput - c.kept.Len()
	c.truncated = c.truncated || len(p) > room
	c.kept.Write(p[:min(len(p), room)])
	return len(p), nil
}

// execute runs a command on our own streams and signals.
func (f *commandFlags) execute(c *invocation, sandbox *client.Sandbox, command client.Command) (outcome, error) {
	signals, undo := divertSignal()
	defer undo()
	options := client.ExecOptions{
		Stdout: c.OutOrStdout(), Stderr: c.ErrOrStderr(), Timeout: f.timeout, Signals: signals,
		Lost: func(cause error) { c.notice("%s", connectionNotice(cause)) },
	}
	if f.stdin || (!c.Flags().Changed("stdin") && !isTerminal(os.Stdin)) {
		options.Stdin = c.InOrStdin()
	}
	var stdout, stderr capture
	if c.wantJSON() {
		options.Stdout, options.Stderr = &stdout, &stderr
	}
	exit, err := sandbox.Exec(c.ctx, command, options)
	if err != nil {
		return outcome{}, err
	}
	switch {
	case c.wantJSON():
	case exit.Signaled && exit.Code != 128+int(syscall.SIGINT) && exit.Code != 128+int(syscall.SIGPIPE),
		!exit.Signaled && exit.Code != 0 && exit.Reason != "" && exit.Reason != exitCode(exit.Code).Error():
		c.notice("the command ended: %s", exit.Reason)
	case exit.Code == commandNotFound && len(c.args) == 1 && strings.Contains(c.args[0], " "):
		c.notice("to run shell text, write: -c %s", shellquote.Quote(c.args[0]))
	}
	return outcome{exit.Code, exit.Reason, stdout.kept.String(), stderr.kept.String(), stdout.truncated || stderr.truncated}, nil
}

func connectionNotice(cause error) string {
	if cause == nil {
		return "connected again"
	}
	return "trying again for up to " + duration.Flag(new(client.ReconnectTimeout)).String() + ": " + cause.Error()
}
