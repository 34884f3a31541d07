package execute

import (
	"regexp"
	"strings"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

const (
	defaultTimeout = 30 * time.Second
	longestTimeout = time.Hour

	// MaxRequestBytes leaves room for the files in base64, and for code.
	MaxRequestBytes = 2 * workdir.MaxBytes
	// maxCommandBytes is the kernel's limit on one argument.
	maxCommandBytes = 128<<10 - 1
	maxSessionBytes = 128
)

var validSession = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:@-]*$`)

// call is a request that has been checked.
type call struct {
	rest.ExecuteRequest
	timeout time.Duration
	inputs  []workdir.File
	cleanup cleanup
	// span is the life that the sandbox needs for the call.
	span time.Duration
}

// check holds a request against the profile's cleanup, and the longest life that its sandbox may have.
func check(request rest.ExecuteRequest, ceiling cleanup, lifetime time.Duration) (c call, err error) {
	c.ExecuteRequest = request
	switch {
	case (c.Command == "") == (c.Code == ""):
		return c, apierr.New(apierr.Invalid, "give either command or code")
	case c.Command != "" && c.Language != "":
		return c, apierr.New(apierr.Invalid, "language goes with code; a command is text for a shell")
	case len(c.Command) > maxCommandBytes:
		return c, apierr.New(apierr.TooLarge, "the command is over the limit of %d bytes; send it as a file", maxCommandBytes)
	case strings.ContainsRune(c.Command, 0):
		return c, apierr.New(apierr.Invalid, "the command has a NUL byte")
	}
	if c.timeout, err = milliseconds("timeoutMs", c.TimeoutMs, defaultTimeout, min(longestTimeout, lifetime)); err != nil {
		return c, err
	}
	if c.Runtime, err = sandbox.ParseRuntime(c.Runtime); err != nil {
		return c, err
	}
	if c.Session != "" {
		if err := checkSession(c.Session); err != nil {
			return c, err
		}
	}
	if c.cleanup, err = chooseCleanup(request, ceiling, lifetime); err != nil {
		return c, err
	}
	if err := workdir.CheckPatterns(c.Artifacts); err != nil {
		return c, err
	}
	if err := sandbox.CheckEnv(c.Envs); err != nil {
		return c, err
	}
	c.inputs, err = workdir.Decode(c.Files)
	return c, err
}

func milliseconds(field string, count *int64, absent, longest time.Duration) (time.Duration, error) {
	if count == nil {
		return min(absent, longest), nil
	}
	if *count < 1 || *count > longest.Milliseconds() {
		return 0, apierr.New(apierr.Invalid, "%s is %d, and must be from 1 to %d", field, *count, longest.Milliseconds())
	}
	return time.Duration(*count) * time.Millisecond, nil
}

func checkSession(name string) error {
	if len(name) > maxSessionBytes || !validSession.MatchString(name) {
		return apierr.New(apierr.Invalid, "%.150q cannot name a session: use up to %d letters, digits and _ . : @ -, starting with a letter or digit", name, maxSessionBytes)
	}
	return nil
}
