package harness

import (
	"strings"
	"testing"
)

func TestRaceReportsAreFoundInALog(t *testing.T) {
	const (
		line  = "level=INFO msg=ready\n"
		start = "==================\nWARNING: DATA RACE\nWrite at 0x00c000 by goroutine 7:\n"
		whole = start + "==================\n"
	)
	// A server that is killed may leave half a report.
	for log, want := range map[string]int{line: 0, line + whole + line + whole + line: 2, line + start: 1} {
		got := raceReports(log)
		if len(got) != want || strings.Contains(strings.Join(got, ""), "msg=ready") {
			t.Errorf("want %d reports in %q, got %q", want, log, got)
		}
	}
}
