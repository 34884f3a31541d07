// Package command validates the shell commands of tasks, execute calls and build steps.
package command

import (
	"strings"

	"cubby/internal/proto/processpb"
	"cubby/internal/util/apierr"
)

// MaxBytes is Linux's limit on one argument of a program.
const MaxBytes = 128<<10 - 1

// Check rejects text that cannot be passed to a shell as an argument.
func Check(text string) error {
	switch {
	case len(text) > MaxBytes:
		return apierr.New(apierr.TooLarge, "the command is over the limit of %d bytes; send it as a file", MaxBytes)
	case strings.ContainsRune(text, 0):
		return apierr.New(apierr.Invalid, "the command has a NUL byte")
	}
	return nil
}

// Process returns the process that runs text in a login shell. The args become $0, $1 and so on.
func Process(text string, env map[string]string, args ...string) *processpb.ProcessConfig {
	return &processpb.ProcessConfig{Cmd: "/bin/bash", Args: append([]string{"-l", "-c", text}, args...), Envs: env}
}
