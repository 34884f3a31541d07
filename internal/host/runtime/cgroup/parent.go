// Package cgroup limits and measures a machine's host processes, on cgroup v1
// and v2. Every group is made beneath the one that the server was started in.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// leafName is the child that the processes of the server's own v2 group move to:
// the kernel lets a group delegate controllers only while it has no process itself.
const leafName = "cubby-leaf"

var (
	controllersV1 = []string{"memory", "cpu", "cpuacct", "pids", freezer}
	controllersV2 = []string{"memory", "cpu", "pids"}
)

// Own finds the group that this process is in, and checks that it can limit others.
func Own() (Group, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Group{}, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return Group{}, err
	}
	own, err := locate(string(membership), mounts)
	if err != nil || !own.Unified {
		return own, err
	}
	offered, err := own.read("memory", "cgroup.controllers")
	if err != nil {
		return Group{}, err
	}
	for _, controller := range controllersV2 {
		if !slices.Contains(strings.Fields(offered), controller) {
			return Group{}, fmt.Errorf("the %s controller is not delegated to %s: "+
				"start Cubby with `systemd-run --scope -p Delegate=yes`", controller, own.Dirs["memory"])
		}
	}
	return own, nil
}

// locate turns the lines of /proc/self/cgroup into folders.
func locate(membership string, mounts []*mountinfo.Info) (Group, error) {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	_, legacy := paths["memory"]
	own := Group{Unified: !legacy, Dirs: map[string]string{}}
	for _, controller := range controllersV1 {
		for _, mount := range mounts {
			path, serves := paths[""], mount.FSType == "cgroup2"
			if legacy {
				path, serves = paths[controller], slices.Contains(strings.Split(mount.VFSOptions, ","), controller)
			}
			if below, err := filepath.Rel(mount.Root, path); serves && err == nil && filepath.IsLocal(below) {
				own.Dirs[controller] = strings.TrimSuffix(filepath.Join(mount.Mountpoint, below), "/"+leafName)
			}
		}
		if own.Dirs[controller] == "" && controller != freezer {
			return Group{}, fmt.Errorf("the %s cgroup controller is not mounted: mount cgroups at /sys/fs/cgroup", controller)
		}
	}
	return own, nil
}

// MakeParent makes a child of g that can hold limited groups.
func (g Group) MakeParent(name string) (Group, error) {
	parent := g.Child(name)
	if err := parent.MakeUnlimited(); err != nil {
		return Group{}, fmt.Errorf("cannot make a cgroup (run as root, with /sys/fs/cgroup writable): %w", err)
	}
	if !g.Unified {
		return parent, nil
	}
	// A process that forks during the move leaves a child behind, so retry.
	err := g.delegate()
	for attempt := 0; errors.Is(err, unix.EBUSY) && attempt < 20; attempt++ {
		if err = g.moveProcessesToLeaf(); err == nil {
			err = g.delegate()
		}
	}
	if err == nil {
		err = parent.delegate()
	}
	if err != nil {
		return Group{}, errors.Join(fmt.Errorf("cannot hand cgroup controllers down: %w", err), parent.Remove())
	}
	return parent, nil
}

func (g Group) delegate() error {
	return g.write("memory", "cgroup.subtree_control", "+"+strings.Join(controllersV2, " +"))
}

func (g Group) moveProcessesToLeaf() error {
	leaf := g.Child(leafName)
	if err := leaf.MakeUnlimited(); err != nil {
		return err
	}
	pids, err := g.Processes()
	for _, pid := range pids {
		if err := ignoring(unix.ESRCH, leaf.write("memory", "cgroup.procs", pid)); err != nil {
			return err
		}
	}
	return err
}
