package harness

import (
	"os"
	"regexp"
)

// raceReport matches what the race detector prints between two lines of equals signs.
var raceReport = regexp.MustCompile(`(?s)WARNING: DATA RACE\n.*?(\n={18}|$)`)

func raceReports(log string) []string { return raceReport.FindAllString(log, -1) }

// serverBinary returns the race build, if there is one, in place of the binary under test.
// Clients, sandboxes and servers of any other binary run without the detector.
func (s *Server) serverBinary() string {
	if race := os.Getenv("CUBBY_TEST_SERVER"); race != "" && s.Options.Binary == Binary(s.t) {
		return race
	}
	return s.Options.Binary
}

// HasRaceDetector reports whether the server is a race build.
func (s *Server) HasRaceDetector() bool { return s.serverBinary() != s.Options.Binary }
