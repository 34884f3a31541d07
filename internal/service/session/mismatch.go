package session

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// A session keeps the options of its first request. A later request may repeat an option or omit it, but not change it.

// CheckTask rejects a task whose options differ from its session's.
func CheckTask(stored db.TaskSession, asked model.TaskPlace) error {
	has := stored.Place
	for _, option := range []struct {
		name       string
		asked, has any
	}{
		{"template", asked.Template, has.Template},
		{"profile", asked.Profile, has.Profile},
		{"runtime", asked.Runtime, has.Runtime},
		{"size", asked.Size, has.Size},
		{"git", [2]string{asked.GitURL, asked.GitRef}, [2]string{has.GitURL, has.GitRef}},
		{"secrets", asked.Headers, has.Headers},
	} {
		if !reflect.ValueOf(option.asked).IsZero() && !reflect.DeepEqual(option.asked, option.has) {
			return apierr.New(apierr.Conflict,
				"session %s began with a different choice of %s: leave that out, end the session, or use another",
				stored.Name, option.name).WithCode("session_mismatch")
		}
	}
	return nil
}

// CheckCall rejects an execute call whose options differ from its session's. The profile must be the one that was
// chosen for the call, so "" means no profile.
func CheckCall(
	ctx context.Context, sandboxes sandbox.Service, stored db.ExecuteSession, profile, template, runtime string,
) error {
	mismatch := func(format string, has, asked string) error {
		return apierr.New(apierr.Conflict, "session %s has the %s: end it first, or use another session",
			stored.Name, fmt.Sprintf(format, has, asked))
	}
	switch {
	case profile != stored.Profile:
		return mismatch("profile %q, not %q", stored.Profile, profile)
	case template != "" && !strings.EqualFold(template, stored.Template):
		return mismatch("template %q, not %.200q", stored.Template, template)
	case runtime == "":
		return nil
	}
	record, err := sandboxes.Get(ctx, stored.Project, stored.SandboxID)
	if err == nil && record.Spec.Runtime != runtime {
		return mismatch("runtime %s, not %s", record.Spec.Runtime, runtime)
	}
	return err
}
