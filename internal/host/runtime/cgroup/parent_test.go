package cgroup

import (
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

var (
	unified = []*mountinfo.Info{{FSType: "cgroup2", Root: "/", Mountpoint: "/sys/fs/cgroup"}}
	hybrid  = []*mountinfo.Info{
		{FSType: "cgroup2", Root: "/", Mountpoint: "/cg/unified"},
		{FSType: "cgroup", Root: "/docker/1", Mountpoint: "/cg/memory", VFSOptions: "rw,memory"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/cpu,cpuacct", VFSOptions: "rw,cpu,cpuacct"},
		{FSType: "cgroup", Root: "/", Mountpoint: "/cg/pids", VFSOptions: "rw,pids"},
	}
)

func TestLocate(t *testing.T) {
	for _, c := range []struct {
		membership string
		mounts     []*mountinfo.Info
		want       string
	}{
		{"0::/user.slice/a:b.scope\n", unified, "/sys/fs/cgroup/user.slice/a:b.scope"},
		{"0::/a.scope/cubby-leaf\n", unified, "/sys/fs/cgroup/a.scope"},
		{"3:pids:/p\n2:cpu,cpuacct:/\n1:memory:/docker/1/m\n0::/\n", hybrid, "/cg/cpu,cpuacct /cg/memory/m /cg/pids/p"},
	} {
		own, err := locate(c.membership, c.mounts)
		if got := strings.Join(own.distinctDirs(), " "); err != nil || got != c.want {
			t.Errorf("%q gave %q and %v, want %q", c.membership, got, err, c.want)
		}
	}
	if _, err := locate("1:memory:/docker/1\n", hybrid[:2]); err == nil || !strings.Contains(err.Error(), "cpu") {
		t.Errorf("a missing controller gave %v", err)
	}
}

func FuzzLocateStaysBeneathTheMount(f *testing.F) {
	f.Add("0::/../outside\n")
	f.Add("0::/a\n")
	f.Fuzz(func(t *testing.T, membership string) {
		own, _ := locate(membership, unified)
		for _, dir := range own.Dirs {
			if !strings.HasPrefix(dir+"/", "/sys/fs/cgroup/") {
				t.Fatalf("%q led to %s", membership, dir)
			}
		}
	})
}
