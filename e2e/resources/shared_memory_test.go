package resources

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/rest"
)

const pageCopy = "/memfd:cubby-shared-pages (deleted)"

// eachMemfd visits the open descriptors that a server and its kernels have of memfds with a name.
func eachMemfd(server *harness.Server, name string, visit func(path string, stat syscall.Stat_t)) {
	for pid := range harness.FootprintOf(server.DataDir).Processes {
		paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, path := range paths {
			var stat syscall.Stat_t
			if target, _ := os.Readlink(path); target == name && syscall.Stat(path, &stat) == nil {
				visit(path, stat)
			}
		}
	}
}

// memfdMB adds up the memfds with a name, and counts each once.
func memfdMB(server *harness.Server, name string) (total int64) {
	seen := map[uint64]bool{}
	eachMemfd(server, name, func(_ string, stat syscall.Stat_t) {
		if !seen[stat.Ino] {
			seen[stat.Ino] = true
			total += stat.Blocks * 512
		}
	})
	return total >> 20
}

func fork(t *testing.T, server *harness.Server, parent *harness.Sandbox, count int) (forks []*harness.Sandbox) {
	t.Helper()
	for id := range strings.FieldsSeq(server.CLI(t, "sandbox", "fork", parent.ID, "--count", strconv.Itoa(count)).Stdout) {
		forks = append(forks, server.Connect(t, id))
	}
	if len(forks) != count {
		t.Fatalf("there are %d forks, not %d", len(forks), count)
	}
	return forks
}

func TestSharedMemoryBehavesAsPrivateThroughGenerations(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--pause-linger=0", "--share-memory-mb=0"}})
	source, err := os.ReadFile(harness.Path(t, "e2e", "testdata", "generations.c"))
	harness.Must(t, err)
	current := server.Create(t, nil)
	current.Run(t, "cc -O2 -pthread -x c -o generations - <<'END' && ./generations\n"+string(source)+"END")
	seed := 0
	step := func(sandbox *harness.Sandbox) {
		t.Helper()
		seed++
		harness.WantOutput(t, sandbox, fmt.Sprintf("timeout 100 sh -c 'echo %d >/tmp/ask; head -1 /tmp/answer'", seed), "ok")
	}
	step(current)
	for generation := range 20 {
		forks := fork(t, server, current, 2)
		if shared := memfdMB(server, pageCopy); shared < 40 {
			t.Fatalf("in generation %d, the forks share %d MB", generation, shared)
		}
		// Each makes other changes, and must see none of the others'.
		for _, each := range []*harness.Sandbox{forks[0], current, forks[1], forks[0]} {
			step(each)
		}
		current.Kill(t)
		forks[0].Kill(t)
		current = forks[1]
		if generation%4 == 1 {
			harness.Pause(t, server, current)
			current = server.Connect(t, current.ID)
		}
		if generation == 10 {
			server.Kill9(t)
			server.Restart(t)
		}
	}
	step(current)
	current.Kill(t)
	harness.Eventually(t, func() error {
		if left := memfdMB(server, pageCopy); left > 0 {
			return fmt.Errorf("%d MB are still held", left)
		}
		return nil
	})
}

// evaluator keeps 700 MB, and evaluates each line that is written to /tmp/ask.
const evaluator = `mkfifo /tmp/ask /tmp/answer; cat >evaluator.py <<'END'
import mmap, os, zlib
data = mmap.mmap(-1, 700 << 20, mmap.MAP_PRIVATE)
def fill(value, stride=1 << 20, length=1 << 20):
    for at in range(0, len(data), stride):
        data[at:at + length] = bytes([value]) * length
fill(1)
ask, answer = open(os.open("/tmp/ask", os.O_RDWR)), open(os.open("/tmp/answer", os.O_RDWR), "w")
for line in ask:
    print(eval(line), file=answer, flush=True)
END
setsid python3 evaluator.py &>/dev/null &`

func ask(t *testing.T, sandbox *harness.Sandbox, expression string) string {
	t.Helper()
	return sandbox.Run(t, fmt.Sprintf(`timeout 100 sh -c "echo '%s' >/tmp/ask; head -1 /tmp/answer"`, expression))
}

func TestForksShareMemoryAndAreChargedForIt(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	parent := server.Create(t, harness.JSON{"memoryMB": 1024})
	parent.Run(t, evaluator)
	sum := ask(t, parent, "zlib.crc32(data)")
	forks := fork(t, server, parent, 4)
	parent.Kill(t)
	for _, each := range forks {
		harness.WantSame(t, ask(t, each, "zlib.crc32(data)"), sum)
	}
	harness.Eventually(t, func() error {
		if own, shared := memfdMB(server, "/memfd:runsc-memory (deleted)"), memfdMB(server, pageCopy); own == 0 ||
			own > 4*30 || shared < 700 || shared > 800 {
			return fmt.Errorf("the forks have %d MB of their own, and share %d", own, shared)
		}
		return nil
	})
	awaitUsed := func(t *testing.T, sandbox *harness.Sandbox, least, most int) {
		t.Helper()
		const usedMB = `free -m | awk '/Mem/ {print $2 - $4}'; echo $((1024 - $(getconf _AVPHYS_PAGES) / 256))`
		harness.Eventually(t, func() error {
			var samples []rest.Metric
			server.Call(t, "GET", "/sandboxes/"+sandbox.ID+"/metrics", nil, &samples)
			var meminfo, sysinfo, metric int
			_, err := fmt.Sscan(sandbox.Run(t, usedMB), &meminfo, &sysinfo)
			if len(samples) > 0 {
				metric = int(samples[len(samples)-1].MemUsed >> 20)
			}
			if err != nil || min(meminfo, sysinfo, metric) < least || max(meminfo, sysinfo, metric) > most {
				return fmt.Errorf("meminfo has %d MB in use, sysinfo %d and the metrics %d: %v", meminfo, sysinfo, metric, err)
			}
			return nil
		})
	}

	t.Run("the copy cannot be changed", func(t *testing.T) {
		eachMemfd(server, pageCopy, func(path string, _ syscall.Stat_t) {
			if err := os.WriteFile(path, []byte("changed"), 0); err == nil {
				t.Fatalf("%s took a write", path)
			}
		})
	})
	t.Run("shared pages count as used", func(t *testing.T) { awaitUsed(t, forks[0], 700, 850) })
	t.Run("a page that is written counts once", func(t *testing.T) {
		ask(t, forks[0], "fill(2)")
		awaitUsed(t, forks[0], 700, 850)
		ask(t, forks[0], "data.close()")
		awaitUsed(t, forks[0], 0, 150)
	})
	t.Run("scattered writes stay within the host's limit on mappings", func(t *testing.T) {
		// One byte in every other piece would take 45,000 mappings.
		ask(t, forks[1], "fill(2, 32 << 10, 1)")
		awaitUsed(t, forks[1], 700, 850)
		for pid := range harness.FootprintOf(server.DataDir).Processes {
			if maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)); strings.Count(string(maps), "\n") > 40_000 {
				t.Errorf("a process has %d mappings", strings.Count(string(maps), "\n"))
			}
		}
		ask(t, forks[1], "fill(1, 32 << 10, 1)")
		harness.WantSame(t, ask(t, forks[1], "zlib.crc32(data)"), sum)
	})
	t.Run("the limit counts shared pages, also for the next server", func(t *testing.T) {
		server.Kill9(t)
		server.Restart(t)
		bystanderLives := fixture.StartBystander(t, forks[2])
		// Alone, this would fit. The evaluator is the larger of the two.
		forks[2].Run(t, `timeout 100 python3 -c 'import os, time
data = b"x" * (500 << 20)
while os.system("pgrep -f [e]valuator.py") == 0: time.sleep(0.1)'`)
		bystanderLives(t)
	})
	harness.WantSame(t, ask(t, forks[3], "zlib.crc32(data)"), sum)
}
