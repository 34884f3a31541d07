package e2e

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
)

func TestTheServersOwnSavesFallBackToFiles(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	// Its memory can never be saved: a process holds a file open that it knows to be gone.
	unsavable := func(name string) *harness.Sandbox {
		v := newVolume(t, s, name)
		fields := v.at("/data")
		fields["autoPause"] = true
		sb := s.Create(t, fields)
		sb.Run(t, "echo kept >file; "+startAppender)
		appendLine(t, sb, "one")
		v.write(t, "/log", "replaced\n")
		wantOutput(t, sb, "cat /data/log", "replaced")
		return sb
	}
	expiring, stopped := unsavable("expiring"), unsavable("stopped")

	s.Call(t, "POST", "/sandboxes/"+expiring.ID+"/timeout", harness.JSON{"timeout": 1}, nil)
	awaitReply(t, s, "GET", "/sandboxes/"+expiring.ID+"/logs", http.StatusOK, "Paused at its deadline, with its files only")
	s.Restart(t)
	awaitReply(t, s, "GET", "/sandboxes/"+stopped.ID+"/logs", http.StatusOK, "while the server stops, with its files only")
	for _, sb := range []*harness.Sandbox{expiring, stopped} {
		wantOutput(t, s.Connect(t, sb.ID), "cat file", "kept")
	}
}
