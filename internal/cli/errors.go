package cli

import (
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
)

const (
	// failureExitCode reports Cubby's own failure in commands that otherwise exit with the code of the user's command.
	failureExitCode = 125
	// passesExitCode is the annotation of the commands that use failureExitCode.
	passesExitCode = "passesExitCode"
)

// exitCode is an error that ends the program with that code, and prints nothing.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nUsage: %s\nSee `%s --help`.", err, cmd.UseLine(), cmd.CommandPath())
}

func printError(c *invocation, err error) {
	message := err.Error()
	apiErr, isAPIErr := errors.AsType[*client.Error](err)
	if _, unreachable := errors.AsType[*client.UnreachableError](err); unreachable {
		message += "\nStart it with `sudo cubby serve`, or check that " + client.URLVariable + " names the right one."
	} else if isAPIErr && apiErr.Status == http.StatusUnauthorized && apiErr.Code != "unauthenticated" {
		message += "\nCheck " + client.KeyVariable + ", or the key that `cubby login` saved."
	} else if errors.Is(err, transfer.ErrTooLarge) {
		message += "; --max-size raises it"
	}
	if !c.wantJSON() {
		c.notice("%s", message)
		return
	}
	failure := map[string]any{"message": message}
	if isAPIErr {
		failure["code"] = apiErr.Status
		if apiErr.Code != "" {
			failure["error_code"] = apiErr.Code
		}
	}
	_ = writeJSON(os.Stderr, map[string]any{"error": failure}, "  ")
}
