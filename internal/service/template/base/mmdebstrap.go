package base

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"

	"cubby/internal/storage/image"
)

const (
	suite   = "trixie"
	keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

	// apt keeps these settings in the new system, though they are the host's.
	leftoverAptSettings = "/etc/apt/apt.conf.d/99mmdebstrap"

	// tailLines is how much of mmdebstrap's output a failure shows.
	tailLines = 20
)

// stages maps the prefixes of mmdebstrap's log lines to progress messages.
var stages = map[string]string{
	"I: running apt-get update":        "Reading the package lists",
	"I: downloading packages with apt": "Installing the core system",
	"I: installing remaining packages": "Installing Python, Node, git and the compilers",
	"I: creating tarball":              "Packing the files",
}

// Check returns what this host lacks for making the Debian image, and how to install it.
func Check() error {
	var missing []string
	if _, err := exec.LookPath("mmdebstrap"); err != nil {
		missing = append(missing, "mmdebstrap")
	}
	if _, err := os.Stat(keyring); err != nil {
		missing = append(missing, "debian-archive-keyring")
	}
	if len(missing) == 0 {
		return nil
	}
	return fmt.Errorf("the base template needs %s: on Debian or Ubuntu run `sudo apt-get install %s`; "+
		"or start from an OCI image with --base-image",
		strings.Join(missing, " and "), strings.Join(missing, " "))
}

// withApt calls run with a folder that holds files, and with the last arguments of
// mmdebstrap: those that make it use this host's Debian mirrors.
func withApt(
	ctx context.Context, store *image.Store, files map[string][]byte, run func(work string, args []string) error,
) (err error) {
	if err := Check(); err != nil {
		return err
	}
	work, err := store.TempDir()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()

	sources, conf := readHostApt(ctx)
	// The settings go by file, since a proxy's password must not show in a list of processes.
	files["apt.conf"] = []byte(conf)
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(work, name), content, 0o600); err != nil {
			return err
		}
	}
	args := []string{"--mode=root", "--keyring=" + keyring, "--aptopt=" + filepath.Join(work, "apt.conf"), suite, "-"}
	return run(work, append(args, sources...))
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
	archive, stdout := io.Pipe()
	log, stderr := io.Pipe()
	cmd.Stdout, cmd.Stderr = stdout, stderr

	var runErr, readErr error
	var working sync.WaitGroup
	working.Go(func() {
		// Pdeathsig fires when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		runErr = cmd.Run()
		stdout.Close()
		stderr.Close()
	})
	working.Go(func() {
		defer archive.Close()
		if readErr = read(archive); readErr == nil {
			_, readErr = io.Copy(io.Discard, archive)
		}
		if readErr != nil {
			stop()
		}
	})
	tail := followLog(log, progress)
	working.Wait()

	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case cmd.Process == nil:
		return fmt.Errorf("start mmdebstrap, which needs root: %w", runErr)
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
