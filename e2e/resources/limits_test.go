package resources

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

// make test-cgroup2 runs this too, and TestContainerLimits.
func TestLimits(t *testing.T) {
	t.Parallel()
	limitsHold(t, "gvisor")
}

func limitsHold(t *testing.T, runtime string) {
	const maxProcesses = 128
	server := harness.Start(t, harness.Options{
		Runtime: runtime, Flags: []string{"--pool-size", "0", "--max-processes", strconv.Itoa(maxProcesses)},
	})
	neighbour := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": 256})
	neighbourLives := fixture.StartBystander(t, neighbour)

	const noSpace = `No space left on device`
	for _, c := range []struct {
		name, user, script, reason, tidy string
		memoryMB                         int
	}{
		{"memory hog", "user", fixture.MemoryHog, `(?i)memory`, "", 256},
		{"memory hog as root", "root", fixture.MemoryHog, `(?i)memory`, "", 256},
		{"64 workers of 50 MB", "user", fixture.ManyWorkers, `(?i)memory`, "", 1024},
		{"full disk", "root", "dd if=/dev/zero of=/fill bs=1M count=1024", noSpace, "rm /fill", 256},
		{"full tmp", "user", "dd if=/dev/zero of=/tmp/fill bs=1M count=1024", noSpace, "rm /tmp/fill", 256},
		{"full shm", "user", "dd if=/dev/zero of=/dev/shm/fill bs=1M count=1024", noSpace, "rm /dev/shm/fill", 256},
	} {
		t.Run(c.name, func(t *testing.T) {
			sandbox := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": c.memoryMB, "diskSizeMB": 512})
			defer sandbox.Kill(t)
			bystanderLives := fixture.StartBystander(t, sandbox)

			got := sandbox.Exec(t, c.user, c.script)
			t.Log(got)
			if got.ExitCode == 0 || !regexp.MustCompile(c.reason).MatchString(got.Stderr+got.Reason) {
				t.Errorf("want a failure that says %s", c.reason)
			}
			if got := sandbox.Exec(t, c.user, c.tidy); got.ExitCode != 0 {
				t.Errorf("the next command: %s", got)
			}
			bystanderLives(t)
			neighbourLives(t)
		})
	}

	for _, user := range []string{"user", "root"} {
		t.Run("fork loop as "+user, func(t *testing.T) {
			sandbox := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": 512})
			defer sandbox.Kill(t)
			checkForkLoop(t, sandbox, user, maxProcesses)
			neighbourLives(t)
		})
	}

	t.Run("fork bomb", func(t *testing.T) {
		sandbox := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": 512})
		defer sandbox.Kill(t)
		bystanderLives := fixture.StartBystander(t, sandbox)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		// The command's timeout must take every descendant with it.
		if got, err := sandbox.TryExec(ctx, "", `bomb() { bomb | bomb & }; bomb; exec sleep 300`); err == nil {
			t.Errorf("want a timeout, got %s", got)
		}
		neighbourLives(t)
		harness.Eventually(t, func() error {
			// The flag is that of a kernel's own threads, which a microVM shows.
			got, err := sandbox.TryExec(t.Context(), "",
				`for each in /proc/[0-9]*; do read -ra stat <$each/stat && ((stat[8] & 0x200000 || n++)); done; echo $n`)
			if count, _ := strconv.Atoi(strings.TrimSpace(got.Stdout)); err != nil || count == 0 || count > 8 {
				return fmt.Errorf("counting what is left: %v, %s", err, got)
			}
			return nil
		})
		bystanderLives(t)
	})

	t.Run("upload to a full disk", func(t *testing.T) {
		sandbox := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": 256, "diskSizeMB": 512})
		defer sandbox.Kill(t)
		sandbox.Exec(t, "", "dd if=/dev/zero of=fill bs=1M count=1024")
		upload := sandbox.Request(t, "POST", "/files?path=more", strings.NewReader(strings.Repeat("x", 8<<20)))
		upload.Header.Set("Content-Type", "application/octet-stream")
		reply, err := server.Send(upload)
		if err != nil || reply.Status != 507 {
			t.Errorf("want status 507, got %s, %v", reply, err)
		}
	})

	t.Run("CPU", func(t *testing.T) {
		sandbox := server.Create(t, harness.JSON{"cpuCount": 1, "memoryMB": 256})
		defer sandbox.Kill(t)
		sandbox.Run(t, `for _ in 1 2 3 4; do timeout 60 perl -e '1 while 1' >/dev/null 2>&1 & done`)
		// A busy host can only make the share smaller.
		start, before := time.Now(), sandboxCPUTime(server)
		var used time.Duration
		harness.Eventually(t, func() error {
			if used = sandboxCPUTime(server) - before; used < 3*time.Second {
				return fmt.Errorf("four busy loops have used only %s", used)
			}
			return nil
		})
		if share := float64(used) / float64(time.Since(start)); share > 1.25 {
			t.Errorf("a sandbox of 1 CPU used %.2f", share)
		}
		neighbourLives(t)
	})
}

// At the default limit, a fork loop must meet it before any limit that would take the whole sandbox.
func TestDefaultProcessLimit(t *testing.T) {
	t.Parallel()
	checkForkLoop(t, harness.Start(t, harness.Options{}).Create(t, nil), "root", 1024)
}

func checkForkLoop(t *testing.T, sandbox *harness.Sandbox, user string, limit int) {
	bystanderLives := fixture.StartBystander(t, sandbox)
	got := sandbox.Exec(t, user, fixture.ForkLoop)
	t.Log(got)
	made, _ := strconv.Atoi(got.Stdout)
	if got.ExitCode == 0 || !strings.Contains(got.Stderr, "temporarily unavailable") || made < limit/2 || made > limit {
		t.Errorf("want fork to be refused at about %d processes", limit)
	}
	bystanderLives(t)
}

// sandboxCPUTime is the host's own account of what a server's sandboxes have used.
func sandboxCPUTime(server *harness.Server) time.Duration {
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond
	var ticks int
	for pid := range harness.FootprintOf(server.DataDir).Processes {
		if stat := harness.ProcessStat(pid); stat != nil && pid != server.PID() {
			user, _ := strconv.Atoi(stat[userTime])
			system, _ := strconv.Atoi(stat[systemTime])
			ticks += user + system
		}
	}
	return time.Duration(ticks) * tick
}

func TestContainerLimits(t *testing.T) {
	t.Parallel()
	limitsHold(t, "container")
}
