package cgroup

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"cubby/internal/util/osthread"
)

// Start starts cmd inside the group. Moving a running process would wait
// for an RCU grace period, which takes 6 to 16 ms.
func (g Group) Start(cmd *exec.Cmd) error { return g.StartAfter(func() error { return nil }, cmd) }

// StartAfter is Start, but first runs prepare on the thread that starts
// cmd, so that cmd inherits the namespaces and root that prepare enters.
func (g Group) StartAfter(prepare func() error, cmd *exec.Cmd) error {
	start := g.startFromThread
	if g.Unified {
		start = g.startByClone
	}
	return osthread.RunDisposable(func() error { return start(prepare, cmd) })
}

func (g Group) startByClone(prepare func() error, cmd *exec.Cmd) error {
	dir, err := os.Open(g.Dirs["memory"])
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := prepare(); err != nil {
		return err
	}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

// startFromThread uses the fast path of cgroup v1: a thread may move itself, and its child inherits its groups.
func (g Group) startFromThread(prepare func() error, cmd *exec.Cmd) error {
	inside, err := g.openTasks()
	defer inside.close()
	outside, outsideErr := g.Parent().Parent().openTasks()
	defer outside.close()
	if err := errors.Join(err, outsideErr); err != nil {
		return err
	}
	if err := prepare(); err != nil {
		return err
	}
	if err = inside.enter(); err == nil {
		err = cmd.Start()
	}
	// Leave again, so that Destroy does not find the server in the group.
	return errors.Join(err, outside.enter())
}

// taskLists are the open "tasks" files of a group, one for each hierarchy.
type taskLists []*os.File

func (g Group) openTasks() (lists taskLists, err error) {
	for _, dir := range g.distinctDirs() {
		list, err := os.OpenFile(filepath.Join(dir, "tasks"), os.O_WRONLY, 0)
		if err != nil {
			return lists, err
		}
		lists = append(lists, list)
	}
	return lists, nil
}

func (lists taskLists) enter() error {
	for _, list := range lists {
		if _, err := list.WriteString("0"); err != nil {
			return err
		}
	}
	return nil
}

func (lists taskLists) close() {
	for _, list := range lists {
		list.Close()
	}
}
