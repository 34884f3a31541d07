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
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"cubby/internal/client"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/proto/local"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/image"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

const (
	pollInterval = 10 * time.Millisecond
	// sandboxTimeout, in seconds, outlasts any benchmark.
	sandboxTimeout = 3600
)

// server is a real cubby serve, in a process and a cgroup of its own.
type server struct {
	*client.Client
	binary  string
	dataDir string
	group   cgroup.Group
	flags   []string
	key     string
	// privateImages keeps what it builds out of the data directory that provided its images.
	privateImages bool
	// adapt and dial, unless they are nil, change how it is started and reached.
	adapt func(*exec.Cmd)
	dial  func(ctx context.Context, network, address string) (net.Conn, error)
	// confine is run on the thread that starts it.
	confine func() error
	// stop ends the process, and leaves its sandboxes suspended or paused.
	stop func() error
}

// startServer returns once the base template is ready. The flags are those of "cubby serve".
func (r *rig) startServer(ctx context.Context, flags ...string) (*server, error) {
	s := r.newServer(ctx, flags...)
	return s, s.start(ctx)
}

func (r *rig) newServer(ctx context.Context, flags ...string) *server {
	name, nothing := ids.New(), func() error { return nil }
	s := &server{
		binary: r.Binary, dataDir: filepath.Join(r.dir, name), group: r.group.Child(name),
		flags: flags, key: project.NewKey(), confine: nothing, stop: nothing,
	}
	r.shareImages(s.dataDir)
	r.onClose(func() error {
		err := errors.Join(s.killAll(context.WithoutCancel(ctx)), s.stop())
		if !s.privateImages {
			image.Share(filepath.Join(s.dataDir, "images"), filepath.Join(r.DataDir, "images"))
		}
		return errors.Join(err, s.group.DestroyTree())
	})
	return s
}

func (s *server) start(ctx context.Context) error {
	var log strings.Builder
	if err := s.group.MakeUnlimited(); err != nil {
		return err
	}
	cmd := &exec.Cmd{
		Path:   s.binary,
		Args:   append([]string{"cubby", "serve", "--listen=127.0.0.1:0", "--data-dir=" + s.dataDir}, s.flags...),
		Env:    []string{client.KeyVariable + "=" + s.key, "CUBBY_PREBUILD=false"},
		Stderr: &log,
		// It must outlive a Ctrl-C, to remove its sandboxes.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "CUBBY_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	if s.adapt != nil {
		s.adapt(cmd)
	}
	if err := s.group.StartAfter(s.confine, cmd); err != nil {
		return err
	}
	running, exited := context.WithCancelCause(ctx)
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
	for {
		var found local.Server
		if encoded, _ := os.ReadFile(filepath.Join(s.dataDir, local.ServerFile)); json.Unmarshal(encoded, &found) == nil {
			var err error
			if s.Client, err = client.New(found.URL, s.key); err == nil {
				if s.dial != nil {
					s.DialWith(s.dial)
				}
				_, err = s.Prepare(running, "base", func(string) {})
			}
			return err
		}
		if wait.For(running, pollInterval) != nil {
			return context.Cause(running)
		}
	}
}

func (s *server) create(ctx context.Context, fresh bool) (*client.Sandbox, error) {
	return s.createFrom(ctx, "base", fresh)
}

func (s *server) createFrom(ctx context.Context, template string, fresh bool) (*client.Sandbox, error) {
	return s.Create(ctx, rest.NewSandbox{TemplateID: template, Timeout: new(sandboxTimeout), Fresh: fresh})
}

// createUnder makes a sandbox of the base template under a runtime.
func (s *server) createUnder(ctx context.Context, runtime string, fresh bool) (*client.Sandbox, error) {
	return s.Create(ctx, rest.NewSandbox{TemplateID: "base", Runtime: runtime, Timeout: new(sandboxTimeout), Fresh: fresh})
}

// createMany creates sandboxes concurrently.
func (s *server) createMany(ctx context.Context, count int) ([]*client.Sandbox, error) {
	created := make([]*client.Sandbox, count)
	var creating errgroup.Group
	for i := range created {
		creating.Go(func() (err error) {
			created[i], err = s.create(ctx, false)
			return err
		})
	}
	return created, creating.Wait()
}

// killAll kills the running sandboxes.
func (s *server) killAll(ctx context.Context) error {
	if s.Client == nil {
		return nil
	}
	running, err := s.List(ctx, client.Filter{State: rest.SandboxStateRunning})
	var killing errgroup.Group
	killing.SetLimit(16)
	for _, each := range running {
		killing.Go(func() error { return s.Kill(ctx, each.SandboxID) })
	}
	return errors.Join(err, killing.Wait())
}

// awaitPools returns once every pool is full.
func (s *server) awaitPools(ctx context.Context) error {
	for {
		pools, err := s.Pools(ctx)
		full := true
		for _, pool := range pools {
			full = full && pool.Ready >= pool.Target
			if pool.Error != "" {
				err = errors.New(pool.Error)
			}
		}
		if err != nil || full {
			return err
		}
		if err := wait.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// echo runs the command for which the latency targets are set.
func echo(ctx context.Context, sandbox *client.Sandbox) error {
	output, err := sandbox.Output(ctx, client.Shell("echo hi"))
	if err == nil && output != "hi\n" {
		err = fmt.Errorf("echo printed %q", output)
	}
	return err
}
