package execute

import (
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/proto/rest"
	"cubby/internal/service/command"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/util/apierr"
)

const (
	defaultTimeout = 30 * time.Second
	longestTimeout = time.Hour

	// MaxRequestBytes allows for the files in base64, and for code.
	MaxRequestBytes = 2 * workdir.MaxBytes
)

// call is a validated request.
type call struct {
	rest.ExecuteRequest
	timeout time.Duration
	inputs  []workdir.File
	cleanup cleanup
	// lifetime is how long the sandbox must live for the call.
	lifetime time.Duration
}

// check validates a request against the profile's cleanup, and the longest lifetime that its sandbox may have.
func check(request rest.ExecuteRequest, ceiling cleanup, lifetime time.Duration) (c call, err error) {
	c.ExecuteRequest = request
	switch {
	case (c.Command == "") == (c.Code == ""):
		return c, apierr.New(apierr.Invalid, "give either command or code")
	case c.Command != "" && c.Language != "":
		return c, apierr.New(apierr.Invalid, "language goes with code; a command is text for a shell")
	}
	if err := command.Check(c.Command); err != nil {
		return c, err
	}
	if c.timeout, err = milliseconds("timeoutMs", c.TimeoutMs, defaultTimeout, min(longestTimeout, lifetime)); err != nil {
		return c, err
	}
	if c.Runtime, err = sandbox.ParseRuntime(c.Runtime); err != nil {
		return c, err
	}
	if c.Session != "" {
		if err := session.CheckName(c.Session); err != nil {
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
