package interpreter

import (
	"strconv"
	"strings"
	"testing"

	"cubby/internal/agent/interpreter/jupyter"
)

func TestChannelProbe(t *testing.T) {
	const silences = 3 * maxPartialResponses
	for name, test := range map[string]struct {
		responses []string
		prints    bool
		want      string
	}{
		"healthy":              {responses: []string{"status", "kernel_info_reply"}, want: "complete"},
		"busy":                 {want: "waiting"},
		"without iopub":        {responses: []string{"kernel_info_reply"}, want: "iopub"},
		"without shell":        {responses: []string{"status", "status"}, want: "shell"},
		"with a long way left": {responses: []string{"kernel_info_reply"}, prints: true, want: "waiting"},
	} {
		pings := 0
		probe := channelProbe{ping: func() (string, error) { pings++; return strconv.Itoa(pings), nil }}
		outcome := func() string {
			for range silences {
				if err := probe.send(); err != nil {
					return err.Error()
				}
				for _, kind := range test.responses {
					if probe.handle(jupyter.Message{Type: kind, Parent: strconv.Itoa(pings)}) {
						return "complete"
					}
				}
				if test.prints {
					probe.handle(jupyter.Message{Type: "stream", Parent: "cell"})
				}
			}
			return "waiting"
		}
		if got := outcome(); !strings.Contains(got, test.want) {
			t.Errorf("a kernel that is %s: got %q, want %q", name, got, test.want)
		}
	}
}
