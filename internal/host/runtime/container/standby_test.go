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

// guarded is a machine with a real disk on a small host. Plain files stand for its cgroup.
type guarded struct {
	*machine
	t    *testing.T
	host string
}

func (g guarded) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func newGuarded(t *testing.T) guarded {
	t.Parallel()
	host, group := t.TempDir(), t.TempDir()
	b := &hostenv.Env{Dir: host + "/machine", Alive: t.Context()}
	b.Cgroup = cgroup.Group{Unified: true, Dirs: map[string]string{"freezer": group, "memory": group}}
	g := guarded{new(Runtime).newMachine(b), t, host}
	g.must(unix.Mount("host", host, "tmpfs", 0, "size=1g"))
	t.Cleanup(func() { _ = unix.Unmount(host, unix.MNT_DETACH) })
	g.must(errors.Join(os.Mkdir(b.Dir, 0o700), b.WriteJSON("machine.json", b.Record), b.WriteJSON(idsFile, 0),
		os.WriteFile(group+"/cgroup.procs", []byte("1"), 0o600), os.WriteFile(group+"/cgroup.freeze", []byte("0"), 0o600),
		blockdev.MakeThin(t.Context(), filepath.Join(b.Dir, diskFile), 2048)))
	g.must(g.guardDisk())
	t.Cleanup(func() { g.stopGuard(); g.standby.forget(b.Dir); g.closeDisk() })
	return g
}

// outgrowHost allocates more than the host can give.
func (g guarded) outgrowHost() {
	root, err := g.disk.OpenFolder(".")
	g.must(err)
	defer root.Close()
	file, err := os.Create(fmt.Sprint("/proc/self/fd/", root.Fd(), "/sparse"))
	g.must(err)
	defer file.Close()
	g.must(errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, 500<<20), g.resizeHost("200m")))
}

func (g guarded) resizeHost(size string) error {
	return unix.Mount("", g.host, "", unix.MS_REMOUNT, "size="+size)
}

func (g guarded) isFrozen() bool {
	state, err := os.ReadFile(g.Cgroup.Dirs["freezer"] + "/cgroup.freeze")
	g.must(err)
	return string(state) == "1"
}

func (g guarded) await(what string, isSo func() bool) {
	g.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !isSo(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			g.t.Fatal("waited in vain for " + what)
		}
	}
}

func TestTheStandbyOutwaitsASlowlyDyingServer(t *testing.T) {
	g := newGuarded(t)
	g.standby.handOver()
	time.Sleep(6 * standbyTimeout)
	g.stopGuard()
	g.outgrowHost()
	g.await("a freeze", g.isFrozen)
}

func TestTheStandbyThawsWhatTheServerFrozeForRoom(t *testing.T) {
	g := newGuarded(t)
	g.stopGuard()
	g.adjustFreezer(func() { g.unsafeDisk = true })
	g.standby.handOver()
	g.await("a thaw", func() bool { return !g.isFrozen() })
}

func TestTheStandbyLeavesASavedContainerFrozen(t *testing.T) {
	g := newGuarded(t)
	g.stopGuard()
	g.outgrowHost()
	g.adjustFreezer(func() { g.holders++ })
	// The standby's own freeze shows that it has seen the lack of room.
	g.Cgroup.Thaw()
	g.standby.handOver()
	g.await("a freeze", g.isFrozen)
	g.must(g.resizeHost("1g"))
	g.await("the reservation", func() bool {
		var image unix.Stat_t
		return unix.Stat(filepath.Join(g.Dir, diskFile), &image) == nil && image.Blocks*512 > 500<<20
	})
	if time.Sleep(4 * standbyTimeout); !g.isFrozen() {
		t.Error("it runs on, though its pause may be committed")
	}
}

func TestTheStandbyLeavesAContainerToTheNextServer(t *testing.T) {
	g := newGuarded(t)
	ended := exec.Command("true")
	g.must(ended.Run())
	var left atomic.Bool
	go func() {
		standIn(g.Dir, new(blockdev.Poller), whenEnded(ended.Process.Pid))
		left.Store(true)
	}()
	g.await("it to leave", left.Load)
}
