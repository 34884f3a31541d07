package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"cubby/internal/client"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/proto/local"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

const (
	pollInterval = 10 * time.Millisecond
	killsAtOnce  = 16
)

// fixedSettings keep a server from building a template in the background, and from putting a sandbox to
// sleep between its trials. They are variables, since a build would refuse a flag that it does not know.
var fixedSettings = []string{"CUBBY_PREBUILD=false", "CUBBY_SLEEP_AFTER=0"}

// server is a real cubby serve, in a process and a cgroup of its own.
type server struct {
	*client.Client
	ctx     context.Context
	binary  string
	dataDir string
	group   cgroup.Group
	flags   []string
	key     string
	// privateImages keeps what it builds out of the data directory that provided its images.
	privateImages bool
	// netns, unless it is empty, is the path of its network namespace, which dial reaches.
	netns string
	dial  func(ctx context.Context, network, address string) (net.Conn, error)
	env   []string
	// confine is run on the thread that starts it.
	confine func() error
	// stop ends the process, and leaves its sandboxes suspended or paused.
	stop func() error
	// remove kills its sandboxes and stops it. The rig calls it too.
	remove func() error
}

// startServer returns once the base template is ready. The flags are those of "cubby serve".
func (r *rig) startServer(flags ...string) *server {
	s := r.newServer(flags...)
	s.start()
	return s
}

func (r *rig) newServer(flags ...string) *server {
	name, nothing := ids.New(), func() error { return nil }
	s := &server{
		ctx: r.ctx, binary: r.Binary, dataDir: filepath.Join(r.dir, name), group: r.group.Child(name),
		flags: flags, key: project.NewKey(), confine: nothing, stop: nothing,
	}
	shareImages(r.DataDir, s.dataDir)
	s.remove = sync.OnceValue(func() error {
		err := errors.Join(catch(s.killAll), s.stop())
		if !s.privateImages {
			shareImages(s.dataDir, r.DataDir)
		}
		return errors.Join(err, s.group.DestroyTree())
	})
	r.onClose(s.remove)
	return s
}

func (s *server) start() {
	var log strings.Builder
	check(s.group.MakeUnlimited())
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "CUBBY_") })
	cmd := &exec.Cmd{
		Path:   s.binary,
		Args:   append([]string{"cubby", "serve", "--listen=127.0.0.1:0", "--data-dir=" + s.dataDir}, s.flags...),
		Env:    slices.Concat([]string{client.KeyVariable + "=" + s.key}, fixedSettings, inherited, s.env),
		Stderr: &log,
		// It must outlive a Ctrl-C, to remove its sandboxes.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if s.netns != "" {
		cmd.Path = must(exec.LookPath("nsenter"))
		cmd.Args = append([]string{"nsenter", "--net=" + s.netns, s.binary}, cmd.Args[1:]...)
	}
	check(s.group.StartAfter(s.confine, cmd))
	running, exited := context.WithCancelCause(s.ctx)
	done := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		exited(fmt.Errorf("the server stopped: %s", log.String()))
		done <- err
		close(done)
	}()
	s.stop = func() error {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		s.Client = nil
		return <-done
	}
	var found local.Server
	for {
		if encoded, _ := os.ReadFile(filepath.Join(s.dataDir, local.ServerFile)); json.Unmarshal(encoded, &found) == nil {
			break
		}
		if wait.For(running, pollInterval) != nil {
			check(context.Cause(running))
		}
	}
	s.Client = must(client.New(found.URL, s.key))
	if s.dial != nil {
		s.DialWith(s.dial)
	}
	must(s.Prepare(running, "base", "", func(string) {}))
}

// killAll kills the running sandboxes, even after a Ctrl-C.
func (s *server) killAll() {
	if s.Client == nil {
		return
	}
	ctx := context.WithoutCancel(s.ctx)
	running := must(s.List(ctx, client.Filter{State: rest.SandboxStateRunning}))
	parallel(len(running), killsAtOnce, func(i int) { check(s.Kill(ctx, running[i].SandboxID)) })
}

// memoryMB counts the server with its sandboxes, and the kernel's memory for them.
func (s *server) memoryMB() float64 { return float64(must(s.group.Footprint())) / (1 << 20) }
