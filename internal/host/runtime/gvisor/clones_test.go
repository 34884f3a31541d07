//go:build privileged

package gvisor

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// newClones returns machines with 100 MB of their own, whose kernel has an 800 MB copy open.
func newClones(t *testing.T, count int) (machines []*machine, setSharedMB func(int)) {
	fd, err := unix.MemfdCreate(SharedPagesName, unix.MFD_CLOEXEC)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	check(t, unix.Ftruncate(fd, 800<<20))
	setStatus, counts := newStatusFile(t), &clones{counts: map[string]int{}}
	for range count {
		m := newMachine(t)
		writeFile(t, m, "memory.stat", fmt.Sprintf("anon 0\nshmem %d", 100<<20))
		m.clones = counts
		m.heap.allow(1)
		m.findCopy()
		machines = append(machines, m)
	}
	return machines, func(megabytes int) { setStatus(Status{SharedPages: uint32(megabytes << 20 / os.Getpagesize())}) }
}

func TestTheCopyCountsAgainstTheMachinesThatKeepIt(t *testing.T) {
	machines, setSharedMB := newClones(t, 2)
	want := func(memoryMB, aloneMB int64) {
		t.Helper()
		if usage, err := machines[0].Usage(); err != nil || usage.Memory != memoryMB<<20 || usage.Alone() != aloneMB<<20 {
			t.Errorf("got %+v, want %d MB and %d alone: %v", usage, memoryMB, aloneMB, err)
		}
	}
	setSharedMB(800)
	want(500, 900)
	machines[1].closeKernel()
	want(900, 900)
	setSharedMB(0)
	want(900, 100)
}

func TestThereIsNoReadingOverTheLimitUntilTheKernelHasRecounted(t *testing.T) {
	machines, setSharedMB := newClones(t, 1)
	m := machines[0]
	setSharedMB(800)
	if reading, ok := m.gauge(); !ok || reading.Charged != 900<<20 {
		t.Errorf("within the limit, got %+v and %v", reading, ok)
	}
	writeFile(t, m, "memory.stat", fmt.Sprintf("anon 0\nshmem %d", 500<<20))
	if reading, ok := m.gauge(); ok {
		t.Errorf("with a silent kernel, got %+v", reading)
	}
}
