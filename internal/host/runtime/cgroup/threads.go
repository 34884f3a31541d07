package cgroup

import (
	"errors"
	"os"
)

// threadGroups lie beneath a container's group, and limit only the number of tasks.
var threadGroups = []string{"commands", "reserve"}

func (g Group) threadGroup(name string) Group {
	return Group{Unified: g.Unified, Dirs: map[string]string{"pids": g.path("pids", name)}}
}

// MakeThreadGroups creates two groups that single threads can enter. It returns the file for entering
// each, then the first group's pids.current. The caller closes the files, even after an error.
func (g Group) MakeThreadGroups(commands, reserve int) (files []*os.File, err error) {
	open := func(group Group, name string, flag int) error {
		file, err := os.OpenFile(group.path("pids", name), flag, 0)
		files = append(files, file)
		return err
	}
	for i, limit := range []int{commands, reserve} {
		group := g.threadGroup(threadGroups[i])
		if err = group.MakeUnlimited(); err == nil && g.Unified {
			if err = group.write("pids", "cgroup.type", "threaded"); err == nil {
				err = g.write("pids", "cgroup.subtree_control", "+pids")
			}
		}
		if err == nil {
			err = group.write("pids", "pids.max", limit)
		}
		if err == nil {
			err = open(group, g.byVersion("tasks", "cgroup.threads"), os.O_WRONLY)
		}
		if err != nil {
			return files, err
		}
	}
	err = open(g.threadGroup(threadGroups[0]), "pids.current", os.O_RDONLY)
	return files, err
}

func (g Group) removeThreadGroups() (err error) {
	for _, name := range threadGroups {
		err = errors.Join(err, g.threadGroup(name).Remove())
	}
	return err
}
