//go:build cluster

package cluster

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

// shutDownExt4 is EXT4_IOC_SHUTDOWN, after which a file system fails as on a broken disk.
const shutDownExt4 = 0x8004587d

func clusterFailedPause(t *testing.T, c *cluster) {
	home := c.nodes[0]
	v := fixture.NewVolume(t, home.Server, "failing")
	v.Write(t, "/file", "one")
	fields := v.At("/data")
	fields["runtime"] = "container"
	sb := home.Create(t, fields)
	// The image goes to the bucket at the first pause.
	harness.Pause(t, home.Server, sb)
	home.Connect(t, sb.ID)
	uploads := func() string {
		reply, err := home.Try("GET", "/metrics", nil)
		harness.Must(t, err)
		return regexp.MustCompile(`_count\{phase="upload"\} \d+`).FindString(string(reply.Body))
	}
	before := uploads()

	root, err := os.Open(filepath.Join(home.DataDir, "volumes", v.ID, "root"))
	harness.Must(t, err)
	defer root.Close()
	harness.Must(t, unix.IoctlSetPointerInt(int(root.Fd()), shutDownExt4, 0))
	harness.WantResponse(t, home.Server, "POST", "/sandboxes/"+sb.ID+"/pause", nil, http.StatusInternalServerError,
		"keeps running")
	if after := uploads(); before == "" || after != before {
		t.Errorf("a pause whose volume could not be synced went to the bucket: %q, and before %q", after, before)
	}
	sb.Kill(t)
	home.Call(t, "DELETE", "/volumes/"+v.ID, nil, nil)
}
