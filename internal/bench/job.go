package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/client"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/util/ids"
)

const (
	jobWork   = "untar, grep and git add"
	jobOnHost = "the same on the host"
	jobDir    = "/home/user"
	jobInput  = jobDir + "/tree.tar"
	// jobUser is the base template's.
	jobUser = 1000
)

// jobScript leaves its folder behind, so that no round pays for the removal of another's.
const jobScript = `set -e
export PATH=/usr/bin LC_ALL=C GIT_CONFIG_NOSYSTEM=1
mkdir ` + jobDir + `/$1
cd ` + jobDir + `/$1
tar -xf ` + jobInput + `
grep -rl ` + needle + ` .
git init --quiet --template= --initial-branch=main
git add .`

var jobPrograms = []string{"/bin/bash", "/usr/bin/mkdir", "/usr/bin/tar", "/usr/bin/grep", "/usr/bin/git"}

func jobCommand() client.Command {
	return client.Command{Program: "/bin/bash", Args: []string{"-c", jobScript, "job", ids.New()}}
}

func (t tree) checkJob(output string) error {
	if found := strings.Count(output, "\n"); found != t.needles {
		return fmt.Errorf("grep found %d files of %d", found, t.needles)
	}
	return nil
}

// timeJobs interleaves the job in a sandbox of each runtime and on the host.
func (r *rig) timeJobs(
	ctx context.Context, s *server, rounds int, runtimes ...string,
) (inside [][]float64, onHost []float64, err error) {
	input, err := newTree(r.scaled(treeFiles))
	if err != nil {
		return nil, nil, err
	}
	var trials []trial
	var sandbox *client.Sandbox
	for _, runtime := range runtimes {
		if sandbox, err = s.createUnder(ctx, runtime, true); err == nil {
			err = sandbox.Upload(ctx, jobInput, bytes.NewReader(input.archive))
		}
		if err != nil {
			return nil, nil, err
		}
		trials = append(trials, jobInside(ctx, sandbox, input))
	}
	host, err := r.jobOnHost(ctx, sandbox, input)
	if err != nil {
		return nil, nil, err
	}
	samples, err := interleave(ctx, rounds, append(trials, host)...)
	if err != nil {
		return nil, nil, err
	}
	return samples[:len(runtimes)], samples[len(runtimes)], nil
}

func jobInside(ctx context.Context, sandbox *client.Sandbox, input tree) trial {
	return timed(func() error {
		output, err := sandbox.Output(ctx, jobCommand())
		if err != nil {
			return err
		}
		return input.checkJob(output)
	})
}

// jobOnHost runs copies of a sandbox's programs in a chroot on the data
// directory's file system, with no limit, filter or mapping of ids.
func (r *rig) jobOnHost(ctx context.Context, like *client.Sandbox, input tree) (trial, error) {
	root, group := filepath.Join(r.dir, "job"), r.group.Child("job")
	r.onClose(group.Destroy)
	if err := errors.Join(group.MakeUnlimited(), copyPrograms(ctx, like, root, jobPrograms...)); err != nil {
		return nil, err
	}
	err := errors.Join(os.MkdirAll(root+jobDir, 0o755), os.Chown(root+jobDir, jobUser, jobUser),
		os.WriteFile(root+jobInput, input.archive, 0o644))
	return func() (time.Duration, error) {
		var output, stderr strings.Builder
		command := jobCommand()
		cmd := exec.CommandContext(ctx, command.Program, command.Args...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", []string{"HOME=" + jobDir}, &output, &stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Credential: &syscall.Credential{Uid: jobUser, Gid: jobUser}}
		var start time.Time
		err := group.StartAfter(func() error {
			defer func() { start = time.Now() }()
			return bindDevices(root)
		}, cmd)
		if err == nil {
			err = cmd.Wait()
		}
		if err != nil {
			return 0, fmt.Errorf("the job on the host: %w: %s", err, stderr.String())
		}
		return time.Since(start), input.checkJob(output.String())
	}, err
}

// bindDevices mounts /dev in a root, visible only to processes that the calling thread starts.
func bindDevices(root string) error {
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	return hostenv.Mount("/dev", root+"/dev", "", unix.MS_BIND, "")
}
