package interpreter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/interpreter/jupyter"
	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
)

const (
	startTimeout = 2 * time.Minute
	// logBytes is how much of a Jupyter kernel's stderr is kept, to explain its death.
	logBytes = 4 << 10
)

// jupyterKernel is one process of a codeContext. A restart makes a new jupyterKernel.
type jupyterKernel struct {
	spec    jupyter.Spec
	dialect dialect
	process *spawn.Process

	// lifetime is cancelled, with the cause, when the process dies or is stopped.
	lifetime context.Context
	end      context.CancelCauseFunc
	// ready is closed once client is set and the start-up code has run, or lifetime has ended.
	ready  chan struct{}
	client *jupyter.Client
	// pipe is nil unless the dialect sends output through a named pipe.
	pipe *os.File
	// notices carries messages from the agent to the running cell's stderr.
	notices chan string

	// ranCell says that the process may hold threads or timers of the user.
	ranCell atomic.Bool
	// env is the environment that was last applied. It is guarded by codeContext.execLock.
	env map[string]string

	mu  sync.Mutex
	log []byte
	// broken is the connection error for which the agent killed the process.
	broken error
}

// launch starts a Jupyter kernel, and does not wait until it is ready.
func (c *codeContext) launch() (_ *jupyterKernel, err error) {
	s := c.service
	actor, err := s.settings.Actor("")
	if err != nil {
		return nil, err
	}
	k := &jupyterKernel{spec: c.spec, dialect: c.dialect, ready: make(chan struct{}), notices: make(chan string, 1)}
	k.env = k.envFor(actor, nil)
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return nil, err
	}
	k.lifetime, k.end = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			k.end(err)
			_ = os.RemoveAll(dir)
		}
	}()
	if k.dialect.pipeOutput != nil {
		if err = k.openPipe(filepath.Join(dir, "output"), actor); err != nil {
			return nil, fmt.Errorf("make the kernel's output pipe: %w", err)
		}
	}
	connectionFile := filepath.Join(dir, "connection.json")
	connection, err := k.writeConnection(connectionFile, actor)
	if err != nil {
		return nil, fmt.Errorf("write the kernel's connection file: %w", err)
	}
	argv := k.spec.Command(connectionFile)
	if k.dialect.command != nil {
		argv = k.dialect.command(argv)
	}
	k.process, err = s.spawner.Start(spawn.Command{
		Config:            &processpb.ProcessConfig{Cmd: argv[0], Args: argv[1:], Envs: k.env, Cwd: &c.Cwd},
		Actor:             actor,
		Output:            k.keepLog,
		DescendantsKilled: k.notify,
		Ended: func(end *processpb.ProcessEvent_EndEvent) {
			k.end(k.causeOf(end))
			_ = os.RemoveAll(dir)
		},
	})
	if err != nil {
		return nil, err
	}
	go k.initialise(connection)
	return k, nil
}

func (k *jupyterKernel) openPipe(path string, owner settings.Actor) (err error) {
	if err = unix.Mkfifo(path, 0o600); err != nil {
		return err
	}
	// With O_RDWR, the open does not wait for a writer, and reads never see EOF.
	if k.pipe, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return err
	}
	context.AfterFunc(k.lifetime, func() { _ = k.pipe.Close() })
	return k.pipe.Chown(int(owner.UID), int(owner.GID))
}

func (k *jupyterKernel) writeConnection(path string, owner settings.Actor) (connection jupyter.Connection, err error) {
	dir := filepath.Dir(path)
	if k.dialect.unixSockets {
		connection = jupyter.OverUnixSockets(filepath.Join(dir, "socket"))
	} else if connection, err = jupyter.OverTCP(k.lifetime); err != nil {
		return connection, err
	}
	text, _ := json.Marshal(connection) // It holds only strings and numbers.
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return connection, err
	}
	uid, gid := int(owner.UID), int(owner.GID)
	if err := os.Chown(path, uid, gid); err != nil {
		return connection, err
	}
	// The directory is chowned last, so that the user cannot have put a symlink in it.
	return connection, os.Chown(dir, uid, gid)
}

// initialise dials the Jupyter kernel and runs the start-up code.
func (k *jupyterKernel) initialise(connection jupyter.Connection) {
	defer close(k.ready)
	timeout := time.AfterFunc(startTimeout, func() { k.stop(fmt.Errorf("the kernel did not answer within %v", startTimeout)) })
	defer timeout.Stop()
	var err error
	if k.client, err = jupyter.Dial(k.lifetime, connection, k.loseConnection); err != nil {
		k.stopAfterGrace(fmt.Errorf("cannot connect to the kernel: %w", err))
		return
	}
	context.AfterFunc(k.lifetime, k.client.Close)
	if k.pipe != nil {
		go k.client.ReceivePipe(k.pipe)
		err = k.runSilently(k.dialect.pipeOutput(k.pipe.Name()))
	}
	if err == nil {
		err = k.runSilently(k.dialect.startup)
	}
	if err != nil {
		k.stop(fmt.Errorf("Cubby's start-up code failed in the kernel: %w", err))
	}
}

// awaitReady returns once the Jupyter kernel is ready for code.
func (k *jupyterKernel) awaitReady(ctx context.Context) error {
	select {
	case <-k.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	if cause := context.Cause(k.lifetime); cause != nil {
		message := fmt.Sprintf("cannot start the %s kernel: %v\n%s", k.spec.Language, cause, k.lastLog())
		return errors.New(strings.TrimSpace(message))
	}
	return nil
}

// stop kills the Jupyter kernel and its descendants. Only the first cause is reported.
func (k *jupyterKernel) stop(cause error) {
	k.end(cause)
	k.process.Signal(unix.SIGKILL)
}

// loseConnection kills the Jupyter kernel. Reconnecting would hide that output has been lost.
func (k *jupyterKernel) loseConnection(cause error) {
	k.stopAfterGrace(fmt.Errorf("the connection to the kernel broke (%w)", cause))
}

// stopAfterGrace handles a broken connection, which usually means that the process is already dying, so it waits a
// second for the real cause. It returns once the process is dead.
func (k *jupyterKernel) stopAfterGrace(cause error) {
	select {
	case <-k.lifetime.Done():
	case <-time.After(time.Second):
	}
	k.mu.Lock()
	k.broken = cmp.Or(k.broken, cause)
	k.mu.Unlock()
	k.process.Signal(unix.SIGKILL)
	<-k.lifetime.Done()
}

// causeOf prefers the exit status to the connection error, unless stopAfterGrace killed the process.
func (k *jupyterKernel) causeOf(end *processpb.ProcessEvent_EndEvent) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	how := cmp.Or(end.GetError(), end.GetStatus())
	if k.broken != nil && how == "signal: "+unix.SIGKILL.String() {
		return k.broken
	}
	return fmt.Errorf("the kernel died (%s)", how)
}

func (k *jupyterKernel) interrupt() {
	// Either call fails only if the process has exited.
	if strings.EqualFold(k.spec.InterruptMode, "message") || k.dialect.interruptByMessage {
		_ = k.client.Interrupt()
	} else if k.process.Running() {
		_ = unix.Kill(-k.process.Pid(), unix.SIGINT)
	}
}

func (k *jupyterKernel) notify(text string) {
	select {
	case k.notices <- text:
	default:
	}
}

func (k *jupyterKernel) keepLog(stream spawn.Stream, data []byte) {
	if stream != spawn.Stderr {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.log = append(k.log, data[max(0, len(data)-logBytes):]...)
	k.log = k.log[max(0, len(k.log)-logBytes):]
}

func (k *jupyterKernel) lastLog() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return withoutColour(rpc.Text(string(k.log)))
}
