package bench

import (
	"bytes"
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

func (t tree) checkJob(output string) {
	found := strings.Count(output, "\n")
	expect(found == t.needles, "grep found %d files of %d", found, t.needles)
}

// createWithTree makes a sandbox under a runtime, with the tree at jobInput.
func (s *server) createWithTree(runtime string, input tree) box {
	sandbox := s.createWith(unpooled(runtime))
	check(sandbox.Upload(s.ctx, jobInput, bytes.NewReader(input.archive)))
	return sandbox
}

// timeJobs interleaves the job in a sandbox of each runtime and on the host.
func (r *rig) timeJobs(s *server, rounds int, runtimes ...string) (inside [][]float64, onHost []float64) {
	input := newTree(r.scaled(treeFiles))
	var trials []trial
	var last box
	for _, runtime := range runtimes {
		sandbox := s.createWithTree(runtime, input)
		trials, last = append(trials, timed(func() { input.checkJob(sandbox.run(jobCommand())) })), sandbox
	}
	samples := r.interleave(rounds, append(trials, r.jobOnHost(last, input))...)
	return samples[:len(runtimes)], samples[len(runtimes)]
}

// jobOnHost runs copies of a sandbox's programs in a chroot on the data
// directory's file system, with no limit, filter or mapping of ids.
func (r *rig) jobOnHost(like box, input tree) trial {
	root, group := filepath.Join(r.dir, "job"), r.group.Child("job")
	r.onClose(group.Destroy)
	like.copyPrograms(root, jobPrograms...)
	check(group.MakeUnlimited(), os.MkdirAll(root+jobDir, 0o755), os.Chown(root+jobDir, jobUser, jobUser),
		os.WriteFile(root+jobInput, input.archive, 0o644))
	return func() time.Duration {
		var output, stderr strings.Builder
		command := jobCommand()
		cmd := exec.CommandContext(r.ctx, command.Program, command.Args...)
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
		took := time.Since(start)
		expect(err == nil, "the job on the host: %v: %s", err, stderr.String())
		input.checkJob(output.String())
		return took
	}
}

// bindDevices mounts /dev in a root, visible only to processes that the calling thread starts.
func bindDevices(root string) error {
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	return hostenv.Mount("/dev", root+"/dev", "", unix.MS_BIND, "")
}
