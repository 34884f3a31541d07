package interpreter

import (
	"strconv"
	"strings"
	"testing"

	"cubby/internal/agent/interpreter/jupyter"
)

func TestRollCall(t *testing.T) {
	const silences = 3 * maxHalfAnswers
	for name, kernel := range map[string]struct {
		answers []string
		prints  bool
		want    string
	}{
		"healthy":              {answers: []string{"status", "kernel_info_reply"}, want: "complete"},
		"busy":                 {want: "waiting"},
		"without iopub":        {answers: []string{"kernel_info_reply"}, want: "iopub"},
		"without shell":        {answers: []string{"status", "status"}, want: "shell"},
		"with a long way left": {answers: []string{"kernel_info_reply"}, prints: true, want: "waiting"},
	} {
		pings := 0
		roll := rollCall{ping: func() (string, error) { pings++; return strconv.Itoa(pings), nil }}
		outcome := func() string {
			for range silences {
				if err := roll.call(); err != nil {
					return err.Error()
				}
				for _, kind := range kernel.answers {
					if roll.take(jupyter.Message{Type: kind, Parent: strconv.Itoa(pings)}) {
						return "complete"
					}
				}
				if kernel.prints {
					roll.take(jupyter.Message{Type: "stream", Parent: "cell"})
				}
			}
			return "waiting"
		}
		if got := outcome(); !strings.Contains(got, kernel.want) {
			t.Errorf("a kernel that is %s: got %q, want %q", name, got, kernel.want)
		}
	}
}
