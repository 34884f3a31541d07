package escalation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

const (
	maxTextLength = 2000
	maxFiles      = 100
	maxPathBytes  = 4096
	// maxOpen keeps one caller from flooding the queue of requests.
	maxOpen = 20
	// pendingTimeout is how long a request waits for a person.
	pendingTimeout = 24 * time.Hour
)

// Request is what a caller asks for. Template, SourceSandbox and Files may be empty.
type Request struct {
	Profile, Reason, Template string
	Duration                  time.Duration
	SourceSandbox             string
	Files                     []string
}

// Request records a request with the policy's decision, and grants it if the policy says so.
func (s *Service) Request(ctx context.Context, caller project.Caller, request Request) (model.Escalation, error) {
	if request.SourceSandbox == "" && caller.Sandbox != nil {
		request.SourceSandbox = caller.Sandbox.ID
	}
	target, err := s.check(request)
	if err != nil {
		return model.Escalation{}, err
	}
	from, err := s.startingProfiles(ctx, caller, request.SourceSandbox)
	if err != nil {
		return model.Escalation{}, err
	}
	e := model.Escalation{
		ID: ids.New(), Project: caller.Project, Requester: caller.ID(),
		CreatedAt: model.Now(), ExpiresAt: model.Now().Add(pendingTimeout),
		Profile: target.Name, Reason: request.Reason, Duration: request.Duration, Template: request.Template,
		SourceSandbox: request.SourceSandbox, Files: request.Files,
	}
	e = s.applyPolicy(step(e, model.EscalationPending, caller.ID(), ""), caller, from)
	if e.Status != model.EscalationDenied {
		// Nobody should be asked to approve a sandbox that cannot be created. A template still building may be ready by then.
		if err := s.Profiles.CheckGrant(ctx, caller, e); err != nil && !apierr.Is(err, apierr.Unavailable) {
			return model.Escalation{}, err
		}
	}
	err = s.Store.AddEscalation(ctx, e, maxOpen)
	if errors.Is(err, db.ErrTooMany) {
		err = apierr.New(apierr.TooMany, "%s has %d escalations that are pending or granted; release one first",
			caller.ID(), maxOpen)
	}
	if err != nil || e.Status != model.EscalationApproved {
		return e, err
	}
	return s.grant(e)
}

func (s *Service) check(request Request) (*policy.Profile, error) {
	target, err := s.Profiles.Find(request.Profile)
	if err != nil {
		return nil, err
	}
	longest := s.Sandboxes.MaxLifetime()
	if target.MaxLifetime != 0 {
		longest = min(longest, target.MaxLifetime)
	}
	switch {
	case strings.TrimSpace(request.Reason) == "":
		return nil, apierr.New(apierr.Invalid, "reason is missing: say what needs the profile %s", target.Name)
	case request.Duration < time.Second || request.Duration > longest:
		return nil, apierr.New(apierr.Invalid, "the duration must be from 1s to %s, "+
			"which is the longest that a sandbox of the profile %s runs", longest, target.Name)
	case len(request.Files) > maxFiles:
		return nil, apierr.New(apierr.Invalid, "files may have %d entries at most; put more in an archive", maxFiles)
	case len(request.Files) > 0 && request.SourceSandbox == "":
		return nil, apierr.New(apierr.Invalid, "files needs sourceSandboxID, the sandbox that they are in")
	}
	for _, file := range request.Files {
		// Whoever approves must see the path for what it is.
		if !path.IsAbs(file) || file != path.Clean(file) || len(file) > maxPathBytes || strings.ContainsRune(file, 0) {
			return nil, apierr.New(apierr.Invalid, "files has %.200q, which is not a file's absolute path "+
				"without . or .., of up to %d bytes", file, maxPathBytes)
		}
	}
	return target, cmp.Or(checkText("reason", request.Reason), checkText("templateID", request.Template))
}

func checkText(name, text string) error {
	if utf8.RuneCountInString(text) > maxTextLength {
		return apierr.New(apierr.Invalid, "%s may have %d characters at most", name, maxTextLength)
	}
	return nil
}

// startingProfiles returns the profiles whose escalation policies apply. For a key these are its own, whatever profile
// the source sandbox has, so that one grant does not earn the next.
func (s *Service) startingProfiles(ctx context.Context, caller project.Caller, sourceID string) ([]string, error) {
	var source model.Sandbox
	if sourceID != "" && (caller.Sandbox == nil || sourceID != caller.Sandbox.ID) {
		var err error
		if source, err = s.Profiles.Sandbox(ctx, caller, sourceID); err != nil {
			return nil, err
		}
	}
	switch {
	case caller.Sandbox != nil && caller.Sandbox.Settings.Trust.Escalation != "":
		return nil, policy.Forbid("this sandbox is itself a grant, and one grant does not earn the next")
	case caller.Sandbox != nil:
		return []string{caller.Sandbox.Settings.Trust.Profile}, nil
	case caller.Admin && source.Settings.Trust.Profile != "":
		return []string{source.Settings.Trust.Profile}, nil
	}
	return caller.Profiles, nil
}

// applyPolicy approves or denies an escalation, or leaves it pending for a person.
func (s *Service) applyPolicy(e model.Escalation, caller project.Caller, from []string) model.Escalation {
	rule := s.Profiles.PolicyFor(from, e.Profile, e.Duration)
	switch {
	case caller.Admin && len(from) == 0 || slices.Contains(caller.Profiles, e.Profile):
		return step(e, model.EscalationApproved, byPolicy, "The caller may use this profile anyway")
	case rule.Decision == policy.Grant:
		return step(e, model.EscalationApproved, byPolicy, "")
	case rule.Decision == policy.Hold:
		return e
	case rule.MaxDuration != 0:
		return step(e, model.EscalationDenied, byPolicy,
			fmt.Sprintf("The profile %s is given for %s at most", e.Profile, rule.MaxDuration))
	}
	return step(e, model.EscalationDenied, byPolicy,
		fmt.Sprintf("No escalation leads from %s to %s", strings.Join(from, " or "), e.Profile))
}
