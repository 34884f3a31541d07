package policy

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

func read(text string) (Set, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
		return Shipped(), err
	}
	return Read(document.Content[0])
}

func TestProfilesAreReadAsPeopleWriteThem(t *testing.T) {
	const clean = "ci:\n  max-lifetime: 2m\n  cleanup: after_each_agent\n  secrets: [npm]\n" +
		"  escalation:\n    trusted: grant\nrestricted:\n  allow-out: [git.example]\n"
	want := Shipped()
	want["restricted"].AllowOut = []string{"git.example"}
	want["ci"] = &Profile{
		Name: "ci", MaxLifetime: 2 * time.Minute, Sessions: SessionPolicy{Cleanup: AfterEachAgent}, Secrets: Names{"npm"},
		Escalation: map[string]Policy{"trusted": {Grant, time.Hour}},
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n\r\n"),
		"Restricted: {allowOut: git.example}\nCI: {MAX_LIFETIME: 120000ms, cleanup: After-Each-Agent, secrets: NPM, " +
			"escalation: {Trusted: {decision: Grant}}}",
	} {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q returned %+v, %v", text, got["ci"], err)
		}
	}
}

func TestBadProfilesAreRefusedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"a:\n  memroy-mb: 1":        `line 2: there is no setting "memroy-mb"`,
		"a:\n  memory-mb: 1G":       `line 2: "1G" is not a whole number`,
		"a:\n  memory-mb: 1":        "line 2: memoryMB is 1, and must be from 128",
		"a:\n  cpus: [1]":           "line 2: expected one value",
		"a:\n  internet: sometimes": `line 2: "sometimes" is none of true, false`,
		"a:\n  internet:":           "line 2: internet has no value",
		"a:\n  runtime: runc":       `line 2: there is no runtime "runc"; there are container, gvisor, microvm`,
		"a:\n  max-lifetime: 300":   "line 2: max-lifetime: \"300\" needs a unit: write 300s",
		"a:\n  cpus: 1\n  CPUs: 2":  "line 3: CPUs is already set on line 2",
		"a: {}\nA: {}":              "line 2: A is already set on line 1",
		"a b: {}":                   "line 1: \"a b\" cannot name a profile",
		"a: trusted":                "line 1: expected settings",
		"a:\n  allow-out:\n  - a.example\n  - http://b/": "line 4: ",
		"a:\n  internet: true\n  deny-out: [a.example]":  "line 3: ",
		"a:\n  secrets: a, b":                            "line 2: \"a, b\" is neither one name nor *",
		"a:\n  headers:\n    a.example:\n      Host: b":  "line 4: ",
		"a:\n  escalation:\n    trustd: grant":           `line 3: there is no profile "trustd"`,
		"a:\n  escalation:\n    trusted: allow":          "line 3: \"allow\" is none of grant, hold, deny",
		"a:\n  escalation:\n    trusted:\n      for: 1h": `line 4: there is no setting "for"`,
		"a: &a {cpus: 1}\nb:\n  <<: *a":                  "line 3: expected a plain name",
		"\ntrusted:\n  allow-out: [a.example]":           "line 2: profile trusted: allow-out needs internet: false",
		"a:\n  deny-out: [10.0.0.0/8]":                   "line 1: profile a: deny-out needs internet: true",
		"a:\n  gateway-profiles: [a]":                    "needs gateway-api",
		"a:\n  allow-emulation: true":                    "allow-emulation needs runtime: microvm",
		"a:\n  cleanup-interval: 1m":                     "needs cleanup: periodic",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q returned %v, want %q", text, err, want)
		}
	}
}

func FuzzEveryRefusalHasALine(f *testing.F) {
	f.Add("a: &a {escalation: *a}")
	f.Add("a: {headers: {a.example: {X: y}}, allow-out: [1.2.3.4/8], gateway-api: true}")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := read(text); err != nil && !regexp.MustCompile(`^(line \d+|yaml): `).MatchString(err.Error()) {
			t.Fatal(err)
		}
	})
}
