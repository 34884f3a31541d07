package runtime

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

// gVisorProcesses returns the /proc directories of a machine's processes that were started under a name.
func gVisorProcesses(machine, name string) (found []string) {
	all, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range all {
		line, _ := os.ReadFile(process + "/cmdline")
		if strings.HasPrefix(string(line), name+"\x00") && strings.Contains(string(line), "--bundle="+machine+"\x00") {
			found = append(found, process)
		}
	}
	return found
}

// kernelOf leaves out the stubs, which keep the command line of the kernel that forked them.
func kernelOf(t *testing.T, machine string) string {
	t.Helper()
	for _, process := range gVisorProcesses(machine, "runsc-sandbox") {
		if status, _ := os.ReadFile(process + "/status"); regexp.MustCompile(`(?m)^NSpid:.*\t1$`).Match(status) {
			return process
		}
	}
	t.Fatalf("%s has no kernel", machine)
	return ""
}

func TestEveryKernelOfABurstIsConfined(t *testing.T) {
	const count = 24
	// The server inherits this descriptor, and no kernel may.
	inherited, err := unix.MemfdCreate("inherited", 0)
	harness.Must(t, err)
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	harness.Must(t, unix.Close(inherited))
	var burst sync.WaitGroup
	for range count {
		burst.Go(func() { harness.WantOutput(t, s.Create(t, harness.JSON{"memoryMB": 256}), "echo hi", "hi") })
	}
	burst.Wait()

	owners := map[string]string{}
	own := func(resource, process string) {
		if other, seen := owners[resource]; seen && other != process {
			t.Errorf("%s and %s share %s", other, process, resource)
		}
		owners[resource] = process
	}
	ownNamespaces := func(process string) {
		for _, kind := range []string{"ipc", "mnt", "net", "pid", "user", "uts"} {
			namespace, err := os.Readlink(process + "/ns/" + kind)
			harness.Must(t, err)
			own(namespace, process)
		}
	}
	ownNamespaces("/proc/self")
	for _, machine := range harness.WantMachines(t, s, count) {
		if gofers := gVisorProcesses(machine, "runsc-gofer"); len(gofers) > 0 {
			t.Errorf("a sandbox without volumes has the gofer %v", gofers)
		}
		kernel := kernelOf(t, machine)
		ownNamespaces(kernel)
		wantUnprivileged(t, kernel)
		if left, _ := os.ReadDir(kernel + "/root/proc"); len(left) > 0 {
			t.Errorf("the kernel still has a /proc with %v", left)
		}
		for _, socket := range wantOnlyOwnFiles(t, kernel, machine, s.DataDir) {
			own(socket, kernel)
		}
	}
}

func wantUnprivileged(t *testing.T, kernel string) {
	t.Helper()
	const nobody, none = "65534\t65534\t65534\t65534", "0000000000000000"
	threads, _ := filepath.Glob(kernel + "/task/*/status")
	for _, thread := range threads {
		status, err := os.ReadFile(thread)
		if err != nil {
			continue // The thread has ended.
		}
		for field, want := range map[string]string{
			"Uid": nobody, "Gid": nobody, "NoNewPrivs": "1", "Seccomp": "2",
			"CapInh": none, "CapPrm": none, "CapEff": none, "CapBnd": none, "CapAmb": none,
		} {
			if !strings.Contains(string(status), "\n"+field+":\t"+want+"\n") {
				t.Fatalf("%s lacks %s %s:\n%s", thread, field, want, status)
			}
		}
	}
}

// sharedImage matches the root image and the agent's, which other sandboxes have too.
var sharedImage = regexp.MustCompile(`^/(images/[^/]+|binaries/\w+\.agent \(deleted\))$`)

// wantOnlyOwnFiles checks a kernel's descriptors, and returns its sockets and pipes.
func wantOnlyOwnFiles(t *testing.T, kernel, machine, dataDir string) (sockets []string) {
	t.Helper()
	descriptors, _ := filepath.Glob(kernel + "/fd/*")
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		link, err := os.Lstat(descriptor)
		switch {
		case err != nil, strings.HasPrefix(target, machine+"/"), strings.HasPrefix(target, "anon_inode:"), target == os.DevNull:
		case strings.HasPrefix(target, "socket:"), strings.HasPrefix(target, "pipe:"):
			sockets = append(sockets, target)
		case strings.HasPrefix(target, "/memfd:") && !strings.Contains(target, "inherited"):
		case sharedImage.MatchString(strings.TrimPrefix(target, dataDir)):
			if link.Mode().Perm()&0o200 != 0 {
				t.Errorf("the kernel can write to %s", target)
			}
		default:
			t.Errorf("the kernel has %s open", target)
		}
	}
	return sockets
}

func TestAResumeUsesAKernelThatWasBootedAhead(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool=base=0", "--pause-linger=0s"}})
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper)
	pause := func() (spare string) {
		harness.Pause(t, s, sb)
		harness.AwaitStored(t, s, "machines", 0)
		harness.Eventually(t, func() error {
			found, _ := filepath.Glob(filepath.Join(s.DataDir, "machines", "*"))
			if len(found) != 1 || len(gVisorProcesses(found[0], "runsc-sandbox")) == 0 {
				return fmt.Errorf("the machines are %v, want one spare", found)
			}
			spare = found[0]
			return nil
		})
		return spare
	}

	spare := pause()
	kernel := kernelOf(t, spare)
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)
	harness.WantSame(t, kernelOf(t, harness.WantMachines(t, s, 1)[0]), kernel)
	wantUnprivileged(t, kernel)

	pid, err := strconv.Atoi(filepath.Base(kernelOf(t, pause())))
	harness.Must(t, err)
	harness.Must(t, unix.Kill(pid, unix.SIGKILL))
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)
}
