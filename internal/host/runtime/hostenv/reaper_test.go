//go:build privileged

package hostenv

import (
	"errors"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestChildrenThatNobodyWaitsForAreReaped(t *testing.T) {
	state, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer state.Close()

	// As runc's child does when runc is killed, this one outlives its parent and then exits by itself.
	printed, err := exec.Command("sh", "-c", "sleep 0.2 >&- 2>&- & echo $!").Output()
	orphan, parseErr := strconv.Atoi(strings.TrimSpace(string(printed)))
	// As a kernel does whose start is abandoned, this one exits before anything watches it.
	unwatched := exec.Command("true")
	if err := errors.Join(err, parseErr, unwatched.Start()); err != nil {
		t.Fatal(err)
	}

	exists := func(pid int) bool { return unix.Kill(pid, 0) == nil }
	for deadline := time.Now().Add(time.Minute); exists(orphan) || exists(unwatched.Process.Pid); {
		if time.Now().After(deadline) {
			t.Fatalf("the orphan is left: %t; the unwatched child is left: %t", exists(orphan), exists(unwatched.Process.Pid))
		}
		// A child that has a waiter keeps its status, also if the waiter comes late.
		waited := exec.Command("sh", "-c", "exit 7")
		if err := waited.Start(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(50 * time.Millisecond)
		if err := waited.Wait(); waited.ProcessState.ExitCode() != 7 {
			t.Fatalf("a child's status was taken: %v", err)
		}
	}
}
