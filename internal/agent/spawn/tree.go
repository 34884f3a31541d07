package spawn

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/procfs"
)

// maxSweeps bounds the rescans of a process tree that forks into new groups faster than it is stopped.
const maxSweeps = 16

// treeOf returns the members of a leader's Unix session and all their descendants. A daemon that has left both the
// session and its parent is not included.
func treeOf(leader int, all []procfs.Process) []procfs.Process {
	var tree []procfs.Process
	outsiders := map[int][]procfs.Process{}
	for _, process := range all {
		if process.Session == leader {
			tree = append(tree, process)
		} else {
			outsiders[process.Parent] = append(outsiders[process.Parent], process)
		}
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, outsiders[tree[i].Pid]...)
	}
	return tree
}

// signalTree signals whole process groups, which a concurrent fork cannot escape. A group never spans Unix sessions,
// and every session in a tree was created from within the tree.
func signalTree(leader int, signal unix.Signal) {
	groups := map[int]bool{leader: true}
	if signal == unix.SIGKILL {
		stopTree(leader, groups)
	} else {
		for _, process := range treeOf(leader, procfs.List()) {
			groups[process.Group] = true
		}
	}
	delete(groups, leader)
	for group := range groups {
		signalGroup(group, signal)
	}
	// Last, so that once the leader is gone the rest have had the signal too.
	signalGroup(leader, signal)
}

// stopTree sends SIGSTOP to a process tree and adds its process groups to groups. Killing them as they are found
// would orphan descendants not yet seen, and so hide them.
func stopTree(leader int, groups map[int]bool) {
	signalGroup(leader, unix.SIGSTOP)
	for range maxSweeps {
		known := len(groups)
		for _, process := range treeOf(leader, procfs.List()) {
			if !groups[process.Group] {
				groups[process.Group] = true
				signalGroup(process.Group, unix.SIGSTOP)
			}
		}
		if len(groups) == known {
			return
		}
	}
}

func signalGroup(group int, signal unix.Signal) {
	// In kill(2), 0 means the agent's own group and -1 means every process.
	if group > 1 {
		_ = unix.Kill(-group, signal)
	}
}

// MemoryLimitReason is the reason for a kill when the sandbox is over its memory limit.
func MemoryLimitReason(limitBytes uint64) string {
	return fmt.Sprintf("out of memory: the sandbox's limit is %d MB", limitBytes>>20)
}

// KillGroups kills process groups, and reports the reason to the commands that own them.
func (s *Spawner) KillGroups(groups []int32, reason string) {
	targeted := func(process procfs.Process) bool { return slices.Contains(groups, int32(process.Group)) }
	all := procfs.List()
	s.mu.Lock()
	for pid, process := range s.running {
		if slices.ContainsFunc(treeOf(pid, all), targeted) {
			process.recordKill(reason, slices.Contains(groups, int32(pid)))
		}
	}
	s.mu.Unlock()
	for _, group := range groups {
		signalGroup(int(group), unix.SIGKILL)
	}
}

// recordKill records why the process, or some of its descendants, are about to be killed.
func (p *Process) recordKill(reason string, leaderDies bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.Running():
	case p.descendantsKilled != nil && !leaderDies:
		p.descendantsKilled(reason)
	case p.isTerminal && !leaderDies:
		// An interactive shell outlives its job, so its user is told now and its own exit status is unchanged.
		p.pending++
		go func() {
			defer p.release()
			p.writeNotice(reason)
		}()
	default:
		p.failure, p.finalNotice = reason, reason
	}
}
