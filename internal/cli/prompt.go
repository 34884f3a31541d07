package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// maxSecretInput is above the server's limit, so that the server is the one to state it.
const maxSecretInput = 1 << 20

// readHidden takes a secret from a prompt or standard input, and drops what a file or echo puts around a value.
func readHidden(c *invocation, what string) (string, error) {
	read := func() (string, error) {
		value, err := io.ReadAll(io.LimitReader(os.Stdin, maxSecretInput))
		return string(value), err
	}
	if isTerminal(os.Stdin) {
		// Echo goes off before the prompt shows, so nothing typed after it is seen.
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return "", err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }()
		read = func() (string, error) { return promptFor(c, what) }
	}
	var value string
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case <-c.ctx.Done():
		return "", c.ctx.Err()
	case err := <-done:
		if err == nil && !utf8.ValidString(value) {
			err = errors.New("the value is not UTF-8 text; if it comes from a file, save that as UTF-8")
		}
		return strings.TrimSpace(strings.TrimPrefix(value, "\ufeff")), err
	}
}

func promptFor(c *invocation, what string) (string, error) {
	// The line editor drops what is typed beyond this.
	const longestLine = 4096
	screen := struct {
		io.Reader
		io.Writer
	}{os.Stdin, c.ErrOrStderr()}
	value, err := term.NewTerminal(screen, "").ReadPassword(what + " (hidden): ")
	switch {
	case errors.Is(err, io.EOF):
		fmt.Fprint(screen, "\r\n")
		return "", errors.New("no value was given")
	case utf8.RuneCountInString(value) >= longestLine:
		return "", errors.New("the value is too long for a prompt: give it on standard input")
	}
	return value, err
}
