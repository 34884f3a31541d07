package template

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/image/imagetest"
)

func startWithBare(t *testing.T, flags ...string) *harness.Server {
	server := harness.Start(t, harness.Options{Flags: append([]string{"--pool-size", "0"}, flags...)})
	users.NewCLI(t, server).ImportBare()
	return server
}

const endlessStep = "echo $((6 * 7))! && sleep 1000"

func TestTemplateBuildsAreBounded(t *testing.T) {
	t.Parallel()
	server := startWithBare(t, "--max-builds", "1")

	t.Run("in number", func(t *testing.T) {
		first := startBuild(t, server, "first", endlessStep)
		first.Reaches(t, rest.BuildStatusBuilding, "42!")
		second := startBuild(t, server, "second", "true")
		second.Reaches(t, rest.BuildStatusBuilding, "Waiting for its turn")
		if listed := server.List(t); len(listed) > 0 {
			t.Errorf("a build's machine is listed as %s", listed)
		}
		if again, _ := server.Try(http.MethodPost, "/v2"+second.Path(),
			harness.JSON{"fromTemplate": "bare"}); again.Status != http.StatusConflict {
			t.Errorf("a second start got %s", again)
		}
		server.Call(t, http.MethodDelete, "/templates/first", nil, nil)
		second.Reaches(t, rest.BuildStatusReady, "Built second:default")
	})

	t.Run("in output", func(t *testing.T) {
		build := startBuild(t, server, "noisy", "seq 100000; exit 1")
		build.Reaches(t, rest.BuildStatusError, "\n99999\n100000")
		var end, warnings rest.BuildProgress
		server.Call(t, http.MethodGet, build.Path()+"/status?logsOffset=20000", nil, &end)
		server.Call(t, http.MethodGet, build.Path()+"/status?level=warn", nil, &warnings)
		if len(end.LogEntries) != 4 || !slices.Equal(end.LogEntries[2:], warnings.LogEntries) ||
			!strings.Contains(end.LogEntries[2].Message, "log is full") {
			t.Errorf("the log ends with %v, and warns of %v", end.LogEntries, warnings.LogEntries)
		}
	})

	t.Run("in memory", func(t *testing.T) {
		startBuild(t, server, "greedy", "printf -v x %2000000000s").Reaches(t, rest.BuildStatusError, "memory")
	})

	t.Run("bad plans are refused", func(t *testing.T) {
		step := func(kind string, args ...string) harness.JSON {
			return harness.JSON{"fromTemplate": "bare", "steps": []rest.BuildStep{{Type: kind, Args: args}}}
		}
		for want, plan := range harness.InOrder(map[string]harness.JSON{
			"give one of":     {"fromTemplate": "bare", "fromImage": "debian"},
			"no kind of step": step("VOLUME", "/data"),
			"each with a val": step("ENV", "NAME"),
			"filesHash":       step("COPY", "a", "b"),
			"no NUL byte":     step("RUN", "a\x00b"),
			"limit is 1000":   {"fromTemplate": "bare", "steps": make([]rest.BuildStep, 1001)},
		}) {
			build := users.RequestBuild(t, server, "refused")
			if reply, _ := server.Try(http.MethodPost, "/v2"+build.Path(), plan); reply.Status != http.StatusBadRequest {
				t.Errorf("%s: got %s", want, reply)
			}
			build.Reaches(t, rest.BuildStatusError, want)
		}
	})

	t.Run("an upload link opens one upload", func(t *testing.T) {
		hash := strings.Repeat("a", 64)
		route := "/templates/" + users.RequestBuild(t, server, "uploads").TemplateID + "/files/" + hash
		var link rest.UploadLink
		server.Call(t, http.MethodGet, route, nil, &link)
		put := func(url string, body []byte, want int) {
			t.Helper()
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, bytes.NewReader(body))
			imagetest.Must(t, err)
			reply, err := server.Send(request)
			var now rest.UploadLink
			server.Call(t, http.MethodGet, route, nil, &now)
			if err != nil || reply.Status != want || now.Present != (want == http.StatusNoContent) {
				t.Errorf("%s: got %s, %v and %+v", url, reply, err, now)
			}
		}
		archive := imagetest.Tar(t, imagetest.File("a", "a"))
		put(strings.Replace(link.URL, hash, strings.Repeat("b", 64), 1), archive, http.StatusUnauthorized)
		put(strings.Replace(link.URL, "expires=", "expires=9", 1), archive, http.StatusUnauthorized)
		put(strings.Replace(link.URL, "/default/", "/other/", 1), archive, http.StatusUnauthorized)
		put(link.URL, []byte("\x1f\x8b\x08 cut short"), http.StatusBadRequest)
		put(link.URL, archive, http.StatusNoContent)
	})

	server.Options.Flags = append(server.Options.Flags, "--build-timeout", "1s")
	server.Restart(t)
	startBuild(t, server, "slow", endlessStep).Reaches(t, rest.BuildStatusError, "longer than 1s")
}

func TestTemplateBuildsEndWithTheServer(t *testing.T) {
	t.Parallel()
	server := startWithBare(t)
	startBuild(t, server, "app", "echo good > note").Reaches(t, rest.BuildStatusReady, "")
	for _, end := range []func(testing.TB){server.Kill9, server.Stop} {
		cut := startBuild(t, server, "app", "echo good > note", endlessStep)
		cut.Reaches(t, rest.BuildStatusBuilding, "(cached)\n[2/2] RUN "+endlessStep+"\n42!")
		end(t)
		server.Restart(t)
		cut.Reaches(t, rest.BuildStatusError, "the server stopped during the build")
		sandbox := server.Create(t, harness.JSON{"templateID": "app"})
		if got := sandbox.Run(t, "cat note"); got != "good\n" {
			t.Errorf("got %q", got)
		}
		sandbox.Kill(t)
	}

	count := func(pattern string) int {
		found, _ := filepath.Glob(filepath.Join(server.DataDir, pattern))
		return len(found)
	}
	images, snapshots := count("images/*.erofs"), count("snapshots/*")
	server.Call(t, http.MethodDelete, "/templates/app", nil, nil)
	harness.Eventually(t, func() error {
		if left := [3]int{count("images/*.erofs"), count("snapshots/*"), count("images/.partial-*")}; left != [3]int{
			images - 1, snapshots - 1, 0,
		} {
			return fmt.Errorf("of %d images and %d snapshots, and unfinished files, there are still %v", images, snapshots, left)
		}
		return nil
	})
}

func TestTemplatePools(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0", "--pool", "service=1"}})
	u := users.NewCLI(t, server)
	awaitPool := func(holds func(rest.Pool) bool) (found rest.Pool) {
		t.Helper()
		harness.Eventually(t, func() error {
			var pools []rest.Pool
			server.Call(t, http.MethodGet, "/api/pools", nil, &pools)
			pools = slices.DeleteFunc(pools, func(pool rest.Pool) bool { return pool.Alias != "service" })
			if len(pools) != 1 || !holds(pools[0]) {
				return fmt.Errorf("got %+v", pools)
			}
			found = pools[0]
			return nil
		})
		return found
	}

	// It needs 200 threads, which a server may be set to refuse.
	const service = `python3 -c 'import threading as t, time; ` +
		`[t.Thread(target=time.sleep, args=[999], daemon=True).start() for _ in range(200)]' && echo %d > /tmp/up`
	u.Dockerfile("FROM base")
	for version := range 2 {
		u.OK("template", "build", "service", "--start-cmd", fmt.Sprintf(service, version), "--ready-cmd", "test -s /tmp/up")
		awaitPool(func(pool rest.Pool) bool { return pool.Ready == 1 && pool.Hits == 0 })
		sandbox := server.Create(t, harness.JSON{"templateID": "service"})
		if got := sandbox.Run(t, "cat /tmp/up"); got != fmt.Sprintln(version) {
			t.Errorf("version %d gave %q", version, got)
		}
		sandbox.Kill(t)
		awaitPool(func(pool rest.Pool) bool { return pool.Hits == 1 })
	}

	server.Options.Flags = append(server.Options.Flags, "--max-processes", "16")
	server.Restart(t)
	// The waits are 1, 2 and 4 seconds, each shortened by up to a quarter.
	var retries []time.Time
	awaitPool(func(pool rest.Pool) bool {
		if strings.Contains(pool.Error, "the start command failed") && pool.Ready == 0 &&
			!slices.ContainsFunc(retries, pool.RetryAt.Equal) {
			retries = append(retries, *pool.RetryAt)
		}
		return len(retries) == 3
	})
	if waited := retries[2].Sub(retries[1]); waited < 3*time.Second {
		t.Errorf("the pool tries again at %v", retries)
	}
	u.Mentions("the start command failed", "pool", "list")
}
