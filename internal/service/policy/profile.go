// Package policy holds the operator's trust profiles, and keeps each request
// within the profile that it uses.
package policy

import (
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

// Profile says what a sandbox is, and the most that it may be.
type Profile struct {
	Name string
	// Template is the only one allowed. If empty, a request chooses.
	Template string
	// Runtime is the only one allowed. If empty, a request or its template chooses, but never container.
	Runtime string
	// AllowEmulation lets a microVM that runs in software do, where the profile asks for microvm.
	AllowEmulation bool
	// Size is both the default and the most. Where it is zero, the template's is.
	Size model.Size
	// MaxLifetime counts from creation, paused or not. Zero sets no such end.
	MaxLifetime time.Duration
	// IdleTimeout is both the default and the longest, for the sandboxes that clients create. Zero sets none.
	IdleTimeout time.Duration
	// PoolSize is how many sandboxes are kept ready. Zero follows demand.
	PoolSize int

	// Internet opens all that is public but for DenyOut. Without it, only AllowOut is open.
	Internet          bool
	AllowOut, DenyOut []string
	// PackageSources configures sandboxes with the host's package sources, and lets them reach those.
	PackageSources bool
	// sourceHosts is slow on its first call, so it is called only when needed.
	sourceHosts func() []string
	// Headers are set on HTTPS requests, by host. They may use any secret.
	Headers map[hostname.Pattern]map[string]string
	// Secrets and Volumes are those that a request may name.
	Secrets, Volumes Names

	Sessions SessionPolicy

	// GatewayAPI offers the API at the gateway's address, to code with no key.
	GatewayAPI bool
	// GatewayProfiles are those that a sandbox may use there. The first is its default.
	GatewayProfiles []string

	// Escalation has the policy on escalating to each other profile, by name. A profile that is absent is denied.
	Escalation map[string]Policy
}

// Names is a list in lower case, in which * stands for all.
type Names []string

const anyName = "*"

// Has reports whether the list includes a name, in any letter case.
func (n Names) Has(name string) bool {
	return slices.Contains(n, anyName) || slices.Contains(n, strings.ToLower(name))
}

// SessionPolicy says how long one-call executions share a sandbox. Its zero fields leave the choice to the caller.
type SessionPolicy struct {
	Cleanup Cleanup
	// Interval is how often Periodic replaces a session's sandbox.
	Interval time.Duration
	// IdleTime is how long a session lasts without a call.
	IdleTime time.Duration
}

// SessionPolicy returns the zero policy for a nil profile.
func (p *Profile) SessionPolicy() SessionPolicy {
	if p == nil {
		return SessionPolicy{}
	}
	return p.Sessions
}

// Cleanup says when a one-call execution gets a new sandbox.
type Cleanup string

const (
	// AfterEachCall uses a sandbox once.
	AfterEachCall Cleanup = "after_each_call"
	// AfterEachAgent keeps one for a session, until that ends or idles.
	AfterEachAgent Cleanup = "after_each_agent"
	// Periodic replaces a session's sandbox at an interval.
	Periodic Cleanup = "periodic"
)

// Decision is a policy's answer to an escalation.
type Decision string

const (
	// Grant needs nobody's approval.
	Grant Decision = "grant"
	// Hold waits for a person.
	Hold Decision = "hold"
	// Deny refuses.
	Deny Decision = "deny"
)

// Policy decides on escalations to one profile.
type Policy struct {
	Decision Decision
	// MaxDuration is the longest that is not denied.
	MaxDuration time.Duration
}

const defaultMaxDuration = time.Hour

// Set holds profiles by name.
type Set map[string]*Profile

// Shipped returns the profiles that every server has.
func Shipped() Set {
	held := Policy{Decision: Hold, MaxDuration: defaultMaxDuration}
	return Set{
		"untrusted":  {Name: "untrusted", Escalation: map[string]Policy{"restricted": held, "trusted": held}},
		"restricted": {Name: "restricted", PackageSources: true, Escalation: map[string]Policy{"trusted": held}},
		"trusted":    {Name: "trusted", Internet: true, PackageSources: true, Secrets: Names{anyName}, Volumes: Names{anyName}},
	}
}
