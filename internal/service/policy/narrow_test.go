package policy

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/host/egress"
	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

var (
	someRanges = []string{"0.0.0.0/0", "0.0.0.0/1", "128.0.0.0/1", "11.0.0.0/8", "11.1.0.0/16", "11.1.1.1", "200.1.1.1"}
	someNames  = []string{"a.test", "*.a.test", "b.a.test", "*.b.a.test", "c.test"}
)

// reaches is the rule of the documentation: what is allowed wins, and then what is denied.
func reaches(settings model.Egress, name, address string) bool {
	has := func(entry string) bool {
		prefix, err := egress.ParseRange(entry)
		return err == nil && prefix.Contains(netip.MustParseAddr(address)) || err != nil && hostname.Pattern(entry).Match(name)
	}
	return slices.ContainsFunc(settings.AllowOut, has) || !settings.Offline && !slices.ContainsFunc(settings.DenyOut, has)
}

func TestARequestNeverWidensTheNetwork(t *testing.T) {
	ranges := rapid.SliceOfN(rapid.SampledFrom(someRanges), 0, 2)
	entries := rapid.SliceOfN(rapid.SampledFrom(slices.Concat(someRanges, someNames)), 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		p := &Profile{Internet: rapid.Bool().Draw(t, "internet")}
		if p.Internet {
			p.DenyOut = ranges.Draw(t, "denied")
		} else {
			p.AllowOut = entries.Draw(t, "allowed")
		}
		own := model.Egress{Offline: !p.Internet, AllowOut: p.AllowOut, DenyOut: p.DenyOut}
		asked := model.Egress{
			Offline: rapid.Bool().Draw(t, "offline"), AllowOut: entries.Draw(t, "allowOut"), DenyOut: ranges.Draw(t, "denyOut"),
		}
		got, err := p.narrowEgress(asked)
		silent := !asked.Offline && len(asked.AllowOut)+len(asked.DenyOut) == 0
		if err != nil {
			if silent {
				t.Fatal(err)
			}
			return
		}
		for _, name := range []string{"", "a.test", "b.a.test", "x.b.a.test", "c.test"} {
			for _, address := range []string{"11.1.1.1", "11.1.2.2", "11.2.2.2", "12.0.0.1", "200.1.1.1", "201.0.0.1"} {
				is, byProfile := reaches(got, name, address), reaches(own, name, address)
				if is && !(byProfile && reaches(asked, name, address)) || silent && is != byProfile {
					t.Fatalf("%+v reaches %q at %s: %v", got, name, address, is)
				}
			}
		}
	})
}

func TestTheProfilesHeadersDoNotLendUnboundSecrets(t *testing.T) {
	type rules = map[hostname.Pattern]map[string]string
	own := map[string]string{"Authorization": "${e2b.secrets.model}"}
	p := &Profile{Internet: true, Secrets: Names{"npm"}, Headers: rules{"a.test": own}}
	for _, each := range []struct {
		asked            rules
		refused, unbound bool
	}{
		{asked: nil, unbound: true},
		{asked: rules{"a.test": own, "b.test": {"X": "plain"}}, unbound: true},
		{asked: rules{"b.test": {"X": "Bearer ${e2b.secrets.NPM}"}}},
		{asked: rules{"b.test": own}, refused: true},
		{asked: rules{"a.test": {"X": "plain"}}, refused: true},
	} {
		got, err := p.narrowEgress(model.Egress{Rules: each.asked})
		if (err != nil) != each.refused || got.UnboundSecrets != each.unbound || err == nil && got.Rules["a.test"] == nil {
			t.Errorf("%v returned %+v, %v", each.asked, got, err)
		}
	}
}

func TestTheMostLenientPolicyDecides(t *testing.T) {
	set := Set{
		"a": {Escalation: map[string]Policy{"to": {Grant, time.Minute}}},
		"b": {Escalation: map[string]Policy{"to": {Hold, time.Hour}}},
		"c": {Escalation: map[string]Policy{"to": {Deny, 9 * time.Hour}}},
	}
	for length, want := range map[time.Duration]Policy{
		time.Minute: {Grant, time.Minute}, time.Hour: {Hold, time.Hour}, 2 * time.Hour: {Deny, time.Hour},
	} {
		for _, from := range [][]string{{"a", "b", "c", "gone"}, {"c", "b", "a"}} {
			if got := set.PolicyFor(from, "to", length); got != want {
				t.Errorf("%v for %s returned %v, want %v", from, length, got, want)
			}
		}
	}
}
