package base

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// tailLines is how much of mmdebstrap's output a failure shows.
const tailLines = 20

// stages maps the prefixes of mmdebstrap's log lines to progress messages.
var stages = map[string]string{
	"I: running apt-get update":        "Reading the package lists",
	"I: downloading packages with apt": "Installing the core system",
	"I: installing remaining packages": "Installing Python, Node, git and the compilers",
	"I: creating tarball":              "Packing the files",
}

// runMmdebstrap runs mmdebstrap in the folder work, and passes its archive to read.
func runMmdebstrap(ctx context.Context, work string, args []string, read func(io.Reader) error, progress func(string)) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd := exec.CommandContext(running, "mmdebstrap", args...)
	cmd.Dir = work
	cmd.Env = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=" + work}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		// As the first process of its namespaces, it takes its children and mounts with it.
		Cloneflags:   syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
		// On failure it signals its whole process group, which must not be ours.
		Setsid: true,
	}
	archive, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	log, err := cmd.StderrPipe()
	if err != nil {
		return err
	}

	// Pdeathsig fires when the starting thread ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start mmdebstrap, which needs root: %w", err)
	}
	readResult := make(chan error, 1)
	go func() {
		err := read(archive)
		if err == nil {
			_, err = io.Copy(io.Discard, archive)
		}
		if err != nil {
			stop()
		}
		readResult <- err
	}()
	tail := followLog(log, progress)
	readErr := <-readResult
	runErr := cmd.Wait()

	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case readErr != nil:
		return fmt.Errorf("read the files that mmdebstrap made: %w\n%s", readErr, tail)
	case runErr != nil:
		return fmt.Errorf("mmdebstrap failed (%w): %s\n%s", runErr, advice(tail), tail)
	}
	return nil
}

// followLog reports each stage as it begins, and returns the log's last lines.
func followLog(log io.Reader, progress func(string)) string {
	var tail []string
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadString('\n')
		tail = append(tail[max(0, len(tail)-tailLines):], line)
		for prefix, stage := range stages {
			if strings.HasPrefix(line, prefix) {
				progress(stage)
			}
		}
		if err != nil {
			return strings.TrimSpace(strings.Join(tail, ""))
		}
	}
}

func advice(log string) string {
	switch {
	case strings.Contains(log, "NO_PUBKEY"):
		return "this host's debian-archive-keyring is too old for Debian 13; upgrade it, or use --base-image"
	case strings.Contains(log, "No space left on device"):
		return "free 3 GB on the data directory's disk"
	default:
		return "check that this host reaches a Debian mirror, or use --base-image"
	}
}
