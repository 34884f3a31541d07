package template

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/storage/image/imagetest"
)

// stallingRoot makes an image in which a recipe's installation never ends.
const stallingRoot = `mkdir -p /tmp/root/etc/profile.d
echo 'case $BASH_EXECUTION_STRING in *install* | *npm*) sleep 1000; esac' > /tmp/root/etc/profile.d/stall.sh
` + users.BareRoot

func TestTemplateThatIsNotBuiltYet(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	stalling := imagetest.Serve(t, users.ImageFromBase(t, server, stallingRoot), nil)
	server.Options.Flags = append(server.Options.Flags, "--base-image", stalling, "--prebuild")
	server.Restart(t)
	refuses := func(template, pattern string) {
		t.Helper()
		harness.Eventually(t, func() error {
			reply, _ := server.Try(http.MethodPost, "/sandboxes", harness.JSON{"templateID": template})
			if reply.Status != http.StatusServiceUnavailable || !regexp.MustCompile(pattern).Match(reply.Body) {
				return fmt.Errorf("%s: got %s", template, reply)
			}
			return nil
		})
	}

	refuses("python", `code-interpreter-v1 is being built \(\[\d+/\d+\] Installing`)
	refuses("claude", "not built yet: run `cubby template prepare claude`")
	u := users.NewCLI(t, server)
	u.Mentions("not prepared", "template", "list")
	preparing := u.Start("template", "prepare", "claude")
	refuses("claude", `being built \(\[2/3\] Installing the Claude Agent SDK and CLI; \w+ so far\)`)
	preparing.ErrOut.Await(t, "claude: [2/3] Installing")
	server.Create(t, harness.JSON{"templateID": "e2bdev/base"}).Run(t, "true")
	server.Stop(t)
	preparing.Exits(1)
}

func TestCreateWaitsForABaseThatIsOnlyStarting(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	server.Stop(t)
	// Taking its memory again keeps it starting for long enough.
	harness.Must(t, os.RemoveAll(filepath.Join(server.DataDir, "snapshots")))
	first := make(chan harness.Reply, 1)
	go func() {
		for t.Context().Err() == nil {
			if reply, err := server.Try(http.MethodPost, "/sandboxes", harness.JSON{"templateID": "base"}); err == nil {
				first <- reply
				return
			}
			time.Sleep(time.Millisecond)
		}
	}()
	server.Restart(t)
	if reply := <-first; reply.Status != http.StatusCreated {
		t.Errorf("got %s", reply)
	}
}
