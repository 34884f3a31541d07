package egress

import (
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/net/http/httpguts"

	"cubby/internal/util/hostname"
)

const (
	maxRules            = 100
	maxRuleHeaders      = 20
	maxHeaderNameBytes  = 64
	maxHeaderValueBytes = 8 << 10
)

// framingHeaders say where a request goes and ends, which no rule may change.
var framingHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding",
	"Upgrade", "Te", "Trailer", "Keep-Alive", "Proxy-Connection",
}

// checkRules never quotes a value, which may be a credential.
func checkRules(rules map[hostname.Pattern]map[string]string) error {
	if len(rules) > maxRules {
		return fmt.Errorf("rules may name %d hosts at most", maxRules)
	}
	for pattern, headers := range rules {
		if len(headers) > maxRuleHeaders {
			return fmt.Errorf("the rule for %s may set %d headers at most", pattern, maxRuleHeaders)
		}
		seen := map[string]bool{}
		for name, value := range headers {
			canonical := http.CanonicalHeaderKey(name)
			switch {
			case len(name) > maxHeaderNameBytes || !httpguts.ValidHeaderFieldName(name):
				return fmt.Errorf("the rule for %s has %.100q, which is not a header's name of up to %d bytes",
					pattern, name, maxHeaderNameBytes)
			case slices.Contains(framingHeaders, canonical):
				return fmt.Errorf("the rule for %s cannot set %s", pattern, canonical)
			case seen[canonical]:
				return fmt.Errorf("the rule for %s sets %s twice", pattern, canonical)
			case len(value) > maxHeaderValueBytes || !httpguts.ValidHeaderFieldValue(value):
				return fmt.Errorf("the rule for %s gives %s a line break, a control character or over %d bytes",
					pattern, name, maxHeaderValueBytes)
			}
			seen[canonical] = true
		}
	}
	return nil
}
