package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/duration"
	"cubby/internal/util/hostname"
)

const (
	maxProfiles = 1000
	maxPoolSize = 1000
)

// Read returns the shipped profiles, changed and added to by the configuration's "profiles".
func Read(node *yaml.Node) (Set, error) {
	set := Shipped()
	// All names come first, since a profile may name one that follows it.
	err := eachPair(node, strings.ToLower, func(name string, key, _ *yaml.Node) error {
		switch {
		case !project.ValidName(name):
			return errorAt(key, "%.100q cannot name a profile: use 1 to 64 letters, digits, - and _", key.Value)
		case len(set) == maxProfiles:
			return errorAt(key, "there may be %d profiles at most", maxProfiles)
		}
		set[name] = cmp.Or(set[name], &Profile{Name: name})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return set, eachPair(node, strings.ToLower, func(name string, key, value *yaml.Node) error {
		p := set[name]
		if err := readFields(value, set.fields(p)); err != nil {
			return err
		}
		if err := p.check(); err != nil {
			return errorAt(key, "profile %s: %w", name, err)
		}
		return nil
	})
}

func (s Set) fields(p *Profile) fields {
	return fields{
		"template":         scalar(&p.Template, func(text string) (string, error) { return text, nil }),
		"runtime":          scalar(&p.Runtime, sandbox.ParseRuntime),
		"allow-emulation":  scalar(&p.AllowEmulation, parseSwitch),
		"cpus":             scalar(&p.Size.CPUs, sizePart(func(n int) model.Size { return model.Size{CPUs: n} })),
		"memory-mb":        scalar(&p.Size.MemoryMB, sizePart(func(n int) model.Size { return model.Size{MemoryMB: n} })),
		"disk-mb":          scalar(&p.Size.DiskMB, sizePart(func(n int) model.Size { return model.Size{DiskMB: n} })),
		"max-lifetime":     scalar(&p.MaxLifetime, length("max-lifetime")),
		"idle-timeout":     scalar(&p.IdleTimeout, length("idle-timeout")),
		"pool-size":        scalar(&p.PoolSize, parsePoolSize),
		"internet":         scalar(&p.Internet, parseSwitch),
		"package-sources":  scalar(&p.PackageSources, parseSwitch),
		"allow-out":        list(&p.AllowOut, parseAllowed),
		"deny-out":         list(&p.DenyOut, parseDenied),
		"headers":          p.readHeaders,
		"secrets":          list(&p.Secrets, parseName),
		"volumes":          list(&p.Volumes, parseName),
		"cleanup":          scalar(&p.Sessions.Cleanup, oneOf(AfterEachCall, AfterEachAgent, Periodic)),
		"cleanup-interval": scalar(&p.Sessions.Interval, length("cleanup-interval")),
		"idle-time":        scalar(&p.Sessions.IdleTime, length("idle-time")),
		"gateway-api":      scalar(&p.GatewayAPI, parseSwitch),
		"gateway-profiles": list(&p.GatewayProfiles, s.profileName),
		"escalation":       func(node *yaml.Node) error { return s.readEscalation(node, p) },
	}
}

// check refuses settings that would have no effect.
func (p *Profile) check() error {
	switch {
	case p.Internet && len(p.AllowOut) > 0:
		return errors.New("allow-out needs internet: false, since all is open otherwise")
	case !p.Internet && len(p.DenyOut) > 0:
		return errors.New("deny-out needs internet: true, since only allow-out is open otherwise")
	case p.AllowEmulation && p.Runtime != model.MicroVM && (p.Runtime != "" || p.Template == ""):
		return errors.New("allow-emulation needs runtime: microvm, or a template that decides the runtime")
	case !p.GatewayAPI && len(p.GatewayProfiles) > 0:
		return errors.New("gateway-profiles needs gateway-api: true")
	case p.Sessions.Interval != 0 && p.Sessions.Cleanup != Periodic:
		return errors.New("cleanup-interval needs cleanup: periodic")
	case p.Sessions.IdleTime != 0 && p.Sessions.Cleanup == AfterEachCall:
		return errors.New("idle-time means nothing with cleanup: after_each_call")
	}
	return egress.Check(model.Egress{Offline: true, AllowOut: p.AllowOut, DenyOut: p.DenyOut, Rules: p.Headers})
}

func (s Set) profileName(text string) (string, error) {
	found, err := s.Find(text)
	if err != nil {
		return "", err
	}
	return found.Name, nil
}

// readEscalation takes a policy as its decision alone, or as a mapping.
func (s Set) readEscalation(node *yaml.Node, p *Profile) error {
	p.Escalation = map[string]Policy{}
	return eachPair(node, strings.ToLower, func(name string, key, value *yaml.Node) error {
		if _, err := s.Find(name); err != nil {
			return errorAt(key, "%w", err)
		}
		policy := Policy{Decision: Hold, MaxDuration: defaultMaxDuration}
		decision := scalar(&policy.Decision, oneOf(Grant, Hold, Deny))
		var err error
		if value.Kind == yaml.MappingNode {
			err = readFields(value, fields{
				"decision": decision, "max-duration": scalar(&policy.MaxDuration, length("max-duration")),
			})
		} else {
			err = decision(value)
		}
		p.Escalation[name] = policy
		return err
	})
}

func (p *Profile) readHeaders(node *yaml.Node) error {
	p.Headers = map[hostname.Pattern]map[string]string{}
	bare := func(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }
	return eachPair(node, bare, func(_ string, key, value *yaml.Node) error {
		host, err := hostname.Parse(key.Value)
		if err != nil {
			return errorAt(key, "%w", err)
		}
		p.Headers[host] = map[string]string{}
		return eachPair(value, strings.ToLower, func(_ string, name, value *yaml.Node) error {
			return withText(value, func(text string) error {
				p.Headers[host][name.Value] = text
				return egress.Check(model.Egress{Rules: map[hostname.Pattern]map[string]string{host: p.Headers[host]}})
			})
		})
	})
}

func parsePoolSize(text string) (int, error) {
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 || number > maxPoolSize {
		return 0, fmt.Errorf("%.50q is not a whole number from 0 to %d", text, maxPoolSize)
	}
	return number, nil
}

func sizePart(as func(int) model.Size) func(string) (int, error) {
	return func(text string) (int, error) {
		number, err := strconv.Atoi(text)
		if err != nil || number < 1 {
			return 0, fmt.Errorf("%.50q is not a whole number above 0, with no unit", text)
		}
		return number, sandbox.CheckSize(sandbox.OverlaySize(sandbox.DefaultSize, as(number)))
	}
}

func length(setting string) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := duration.ParseSetting(text)
		switch {
		case err != nil:
			return 0, fmt.Errorf("%s: %w", setting, err)
		case d < time.Second:
			return 0, fmt.Errorf("%s: %q is under a second", setting, text)
		}
		return d, nil
	}
}

func parseSwitch(text string) (bool, error) {
	word, err := oneOf("true", "false")(text)
	return word == "true", err
}

func oneOf[Word ~string](words ...Word) func(string) (Word, error) {
	return func(text string) (Word, error) {
		var all []string
		for _, word := range words {
			if fold(string(word)) == fold(text) {
				return word, nil
			}
			all = append(all, string(word))
		}
		return "", fmt.Errorf("%.50q is none of %s", text, strings.Join(all, ", "))
	}
}

func parseName(text string) (string, error) {
	if text != anyName && strings.ContainsAny(text, "*, \t${}") {
		return "", fmt.Errorf("%.100q is neither one name nor *", text)
	}
	return strings.ToLower(text), nil
}

func parseAllowed(text string) (string, error) {
	return text, egress.Check(model.Egress{Offline: true, AllowOut: []string{text}})
}

func parseDenied(text string) (string, error) {
	_, err := egress.ParseRange(text)
	return text, err
}
