//go:build privileged

package container

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/storage/blockdev"
)

func TestMain(m *testing.M) {
	RunIfAsked()
	m.Run()
}

// fixture is a machine with a real disk on a small host. Plain files stand for its cgroup.
type fixture struct {
	*machine
	t    *testing.T
	host string
}

func (g fixture) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	host, group := t.TempDir(), t.TempDir()
	env := &hostenv.Env{Dir: host + "/machine", Alive: t.Context()}
	env.Cgroup = cgroup.Group{Unified: true, Dirs: map[string]string{"freezer": group, "memory": group}}
	g := fixture{new(Runtime).newMachine(env), t, host}
	g.must(unix.Mount("host", host, "tmpfs", 0, "size=1g"))
	t.Cleanup(func() { _ = unix.Unmount(host, unix.MNT_DETACH) })
	g.must(errors.Join(os.Mkdir(env.Dir, 0o700), env.WriteJSON("machine.json", env.Record), env.WriteJSON(idsFile, 0),
		os.WriteFile(group+"/cgroup.procs", []byte("1"), 0o600), os.WriteFile(group+"/cgroup.freeze", []byte("0"), 0o600),
		blockdev.MakeThin(t.Context(), filepath.Join(env.Dir, diskFile), 2048)))
	g.must(g.watchDisk())
	t.Cleanup(func() { g.stopDiskWatcher(); g.watchdog.remove(env.Dir); g.closeDisk() })
	return g
}

// outgrowHost allocates more than the host can give.
func (g fixture) outgrowHost() {
	// The watchdog must not reserve the room between the allocation and the host's shrinking.
	lock, err := g.LockDir(unix.LOCK_EX)
	g.must(err)
	defer lock.Close()
	root, err := g.disk.OpenFolder(".")
	g.must(err)
	defer root.Close()
	file, err := os.Create(fmt.Sprint("/proc/self/fd/", root.Fd(), "/sparse"))
	g.must(err)
	defer file.Close()
	g.must(errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, 500<<20), g.resizeHost("200m")))
}

func (g fixture) resizeHost(size string) error {
	return unix.Mount("", g.host, "", unix.MS_REMOUNT, "size="+size)
}

func (g fixture) isFrozen() bool {
	state, err := os.ReadFile(g.Cgroup.Dirs["freezer"] + "/cgroup.freeze")
	g.must(err)
	return string(state) == "1"
}

func (g fixture) await(what string, isSo func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !isSo(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatal("waited in vain for " + what)
		}
	}
}

func TestTheWatchdogOutwaitsASlowlyDyingServer(t *testing.T) {
	g := newFixture(t)
	g.watchdog.handOver()
	time.Sleep(6 * watchdogInterval)
	g.stopDiskWatcher()
	g.outgrowHost()
	g.await("a freeze", g.isFrozen)
}

func TestTheWatchdogThawsWhatTheServerFrozeForSpace(t *testing.T) {
	g := newFixture(t)
	g.stopDiskWatcher()
	g.adjustFreezer(func() { g.unsafeDisk = true })
	g.watchdog.handOver()
	g.await("a thaw", func() bool { return !g.isFrozen() })
}

func TestTheWatchdogLeavesASavedContainerFrozen(t *testing.T) {
	g := newFixture(t)
	g.stopDiskWatcher()
	g.outgrowHost()
	g.adjustFreezer(func() { g.freezes++ })
	// The watchdog's own freeze shows that it has seen the lack of space.
	g.Cgroup.Thaw()
	g.watchdog.handOver()
	g.await("a freeze", g.isFrozen)
	g.must(g.resizeHost("1g"))
	g.await("the reservation", func() bool {
		var image unix.Stat_t
		return unix.Stat(filepath.Join(g.Dir, diskFile), &image) == nil && image.Blocks*512 > 500<<20
	})
	time.Sleep(4 * watchdogInterval)
	if !g.isFrozen() {
		t.Error("it runs on, though its pause may be committed")
	}
}

func TestTheWatchdogLeavesAContainerToTheNextServer(t *testing.T) {
	g := newFixture(t)
	ended := exec.Command("true")
	g.must(ended.Run())
	var left atomic.Bool
	go func() {
		watchOrphanedDisk(g.Dir, new(blockdev.Poller), whenEnded(ended.Process.Pid))
		left.Store(true)
	}()
	g.await("it to leave", left.Load)
}
