package ingress

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const someID = "abcdefghij0123456789"

func FuzzParseHost(f *testing.F) {
	for _, host := range []string{
		"3000-" + someID + ".localhost:8787", "65535-" + strings.ToUpper(someID) + ".example.com.", "080-" + someID,
		"0-" + someID + ".x", "65536-" + someID + ".x", "+80-" + someID + ".x", "80-" + someID + "-x.x",
		"80-" + someID[1:] + ".x",
		"www.80-" + someID + ".x", "api.example.com", "127.0.0.1:8787", "[::1]:80", "-", "",
	} {
		f.Add(host)
	}
	form := regexp.MustCompile(`^([0-9]+)-([a-z0-9]{20})(\.|$)`)
	f.Fuzz(func(t *testing.T, host string) {
		var want target
		if match := form.FindStringSubmatch(strings.ToLower(host)); match != nil {
			if port, err := strconv.Atoi(match[1]); err == nil && port >= 1 && port <= 65535 {
				want = target{id: match[2], port: port, ownOrigin: true}
			}
		}
		if got, named := parseHost(host); got != want || named != want.ownOrigin {
			t.Fatalf("%q returned %+v, %v; want %+v", host, got, named, want)
		}
	})
}

func TestTheHostNameBeatsTheHeaders(t *testing.T) {
	request := httptest.NewRequest(http.MethodGet, "http://80-"+someID+".localhost/files", nil)
	request.Header = http.Header{sandboxHeader: {"other"}, portHeader: {"49983"}}
	if to, _, err := parseTarget(request); err != nil || to != (target{id: someID, port: 80, ownOrigin: true}) {
		t.Fatalf("got %+v, %v", to, err)
	}
}

func TestCookiesLoseTheirDomainAlone(t *testing.T) {
	for given, want := range map[string]string{
		"a=b": "a=b",
		"a=b; Domain=example.com; Path=/; Secure": "a=b; Path=/; Secure",
		"a=b;\tdOmAiN =.x;domain=y;Domain":        "a=b",
		"domain=kept; domains=kept":               "domain=kept; domains=kept",
		`a="b; Domain=x"`:                         `a="b`,
	} {
		if got := withoutDomain(given); got != want {
			t.Errorf("%q became %q, want %q", given, got, want)
		}
	}
}

func TestVisitorsCannotUseUpTheOwnersConnections(t *testing.T) {
	open := openRequests{counts: map[account]int{}}
	var ends []func()
	admit := func(whose account) error {
		done, err := open.admit(whose)
		if err == nil {
			ends = append(ends, done)
		}
		return err
	}
	var refusal error
	for refusal == nil && len(ends) <= maxVisitorRequests {
		refusal = admit(account{sandbox: "busy"})
	}
	if len(ends) != maxVisitorRequests || !strings.Contains(fmt.Sprint(refusal), "limit") {
		t.Fatalf("%d were admitted, and then came %v", len(ends), refusal)
	}
	if admit(account{sandbox: "busy", owner: true}) != nil || admit(account{sandbox: "other"}) != nil {
		t.Error("the owner, or another sandbox's visitor, was refused")
	}
	for _, done := range ends {
		done()
	}
	if len(open.counts) != 0 {
		t.Errorf("left over: %v", open.counts)
	}
}
