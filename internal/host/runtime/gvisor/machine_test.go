//go:build privileged

package gvisor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newMachine uses this process as gVisor's kernel, and plain files as its cgroup.
func newMachine(t *testing.T) *machine {
	m := &machine{Env: &hostenv.Env{Dir: t.TempDir(), PID: os.Getpid(), Alive: t.Context()}}
	m.Size = model.Size{CPUs: 1, MemoryMB: 1024}
	m.Cgroup = cgroup.Group{Unified: true, Dirs: map[string]string{"memory": m.Dir}}
	writeFile(t, m, "memory.max", "")
	// Signals go to a separate process.
	main := exec.CommandContext(t.Context(), "sleep", "60")
	check(t, main.Start())
	t.Cleanup(func() { _ = main.Wait() })
	writeFile(t, m, "cgroup.procs", fmt.Sprint(main.Process.Pid))
	var err error
	m.Main, err = m.Cgroup.OpenProcess(main.Process.Pid)
	check(t, err)
	t.Cleanup(func() { m.Main.Close() })
	return m
}

func writeFile(t *testing.T, m *machine, name, content string) string {
	path := filepath.Join(m.Dir, name)
	check(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func newStatusFile(t *testing.T) (set func(Status)) {
	fd, err := unix.MemfdCreate(StatusName, unix.MFD_CLOEXEC)
	check(t, err)
	file := os.NewFile(uintptr(fd), StatusName)
	t.Cleanup(func() { file.Close() })
	return func(status Status) {
		encoded, _ := binary.Append(nil, binary.NativeEndian, status)
		_, _ = file.WriteAt(encoded, 0)
	}
}

func TestTheLimitIsNotLoweredBelowWhatIsPinned(t *testing.T) {
	for sharedMB, wantLowered := range map[int64]bool{1000: true, 4000: false} {
		m := newMachine(t)
		writeFile(t, m, "memory.stat", fmt.Sprintf("anon %d\nshmem %d", 20<<20, sharedMB<<20))
		alive, stop := context.WithTimeout(t.Context(), 5*heapPollInterval)
		if !wantLowered {
			m.Alive = alive //nolint:fatcontext // Each round has a machine of its own.
		}
		m.lowerLimit(0)
		stop()
		limit, err := os.ReadFile(filepath.Join(m.Dir, "memory.max"))
		if err != nil || (len(limit) > 0) != wantLowered {
			t.Errorf("with %d MB shared, the limit became %q, %v", sharedMB, limit, err)
		}
	}
}

func TestVolumeFilesDoNotPassForTheKernels(t *testing.T) {
	m := newMachine(t)
	holdRemoved := func(name string) {
		path := writeFile(t, m, name, "not zeros")
		file, err := os.Open(path)
		check(t, errors.Join(err, os.Remove(path)))
		t.Cleanup(func() { file.Close() })
	}
	check(t, os.Mkdir(filepath.Join(m.Dir, "volume"), 0o700))
	holdRemoved("volume/memfd:" + StatusName)
	holdRemoved("volume/runsc-filestore-1")
	if status, used := m.status(), m.diskUsed(); status != (Status{}) || used != 0 {
		t.Errorf("a volume's files gave %+v and %d bytes", status, used)
	}
	newStatusFile(t)(Status{Trims: 7})
	holdRemoved("runsc-filestore-2")
	if status, used := m.status(), m.diskUsed(); status.Trims != 7 || used == 0 {
		t.Errorf("the kernel's files gave %+v and %d bytes", status, used)
	}
}

func TestASaveGivesUpWhenTheDiskFillsDuringTheHalt(t *testing.T) {
	m := newMachine(t)
	setStatus := newStatusFile(t)
	m.program = writeFile(t, m, "driver", "#!/bin/sh\n: >halting; read line")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	go func() {
		for retries := uint32(1); ctx.Err() == nil; m.Sleep(DiskRetryInterval) {
			if _, err := os.Stat(filepath.Join(m.Dir, "halting")); err == nil {
				setStatus(Status{DiskRetries: retries})
				retries++
			}
		}
	}()
	if _, err := m.Save(ctx, model.SaveTarget{Memory: t.TempDir()}); !errors.Is(err, errDiskFull) {
		t.Errorf("got %v", err)
	}
	cancel()
	m.Sleep(2 * DiskRetryInterval)
	if m.IsDiskFull() {
		t.Error("retries that are over still count")
	}
}
