package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
)

// Code marks the refusal of a request that goes beyond its caller's profiles.
const Code = "profile_forbids"

// Forbid returns an error with that code.
func Forbid(format string, args ...any) error {
	return apierr.New(apierr.Forbidden, format, args...).WithCode(Code)
}

// Names lists the profiles in order.
func (s Set) Names() []string { return slices.Sorted(maps.Keys(s)) }

// Find returns the profile with a name, in any letter case.
func (s Set) Find(name string) (*Profile, error) {
	if found := s[strings.ToLower(name)]; found != nil {
		return found, nil
	}
	return nil, apierr.New(apierr.Invalid, "there is no profile %.100q; this server has %s", name, strings.Join(s.Names(), ", "))
}

// Choose returns the profile that a caller's request uses. It is nil only for an admin who names none.
func (s Set) Choose(caller project.Caller, name string) (*Profile, error) {
	switch {
	case name != "":
	case caller.Admin:
		return nil, nil
	case len(caller.Profiles) == 0:
		return nil, Forbid("%s may use no profile, and so cannot make sandboxes", caller.ID())
	default:
		name = caller.Profiles[0]
	}
	chosen, err := s.Find(name)
	if err == nil && !caller.Admin && !slices.Contains(caller.Profiles, chosen.Name) {
		return nil, Forbid("%s may not use the profile %s (it has: %s); request an escalation",
			caller.ID(), chosen.Name, cmp.Or(strings.Join(caller.Profiles, ", "), "none"))
	}
	return chosen, err
}

// profileOf returns the profile that binds a sandbox, or nil if it has none.
func (s Set) profileOf(record model.Sandbox) (*Profile, error) {
	name := record.Settings.Trust.Profile
	if name != "" && s[name] == nil {
		return nil, Forbid("sandbox %s has the profile %s, which is no longer in the server's configuration", record.ID, name)
	}
	return s[name], nil
}

// PolicyFor returns the most lenient of the named profiles' policies on an escalation that lasts so long.
func (s Set) PolicyFor(from []string, to string, length time.Duration) Policy {
	best := Policy{Decision: Deny}
	for _, name := range from {
		if s[name] == nil {
			continue
		}
		switch policy := s[name].Escalation[to]; {
		case policy.Decision != Grant && policy.Decision != Hold:
		case length <= policy.MaxDuration && best.Decision != Grant:
			best = policy
		case best.Decision == Deny:
			best.MaxDuration = max(best.MaxDuration, policy.MaxDuration)
		}
	}
	return best
}

// OpenTo lists the profiles that a caller may use, its default first.
func (s Set) OpenTo(caller project.Caller) (open []*Profile) {
	names := caller.Profiles
	if caller.Admin {
		names = s.Names()
	}
	for _, name := range names {
		if s[name] != nil {
			open = append(open, s[name])
		}
	}
	return open
}
