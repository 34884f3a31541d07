package sandbox

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestTheServersOwnSavesFallBackToFiles(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	// Its memory can never be saved: a process holds a file open that it knows to be gone.
	unsavable := func(name string) *harness.Sandbox {
		v := fixture.NewVolume(t, s, name)
		fields := v.At("/data")
		fields["autoPause"] = true
		sb := s.Create(t, fields)
		sb.Run(t, "echo kept >file; "+fixture.StartAppender)
		fixture.AppendLine(t, sb, "one")
		v.Write(t, "/log", "replaced\n")
		harness.WantOutput(t, sb, "cat /data/log", "replaced")
		return sb
	}
	expiring, stopped := unsavable("expiring"), unsavable("stopped")

	s.Call(t, "POST", "/sandboxes/"+expiring.ID+"/timeout", harness.JSON{"timeout": 1}, nil)
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+expiring.ID+"/logs", http.StatusOK,
		"Paused at its deadline, with its files only")
	s.Restart(t)
	harness.AwaitReply(t, s, "GET", "/sandboxes/"+stopped.ID+"/logs", http.StatusOK,
		"while the server stops, with its files only")
	for _, sb := range []*harness.Sandbox{expiring, stopped} {
		harness.WantOutput(t, s.Connect(t, sb.ID), "cat file", "kept")
	}
}
