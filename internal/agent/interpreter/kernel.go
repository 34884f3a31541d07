package interpreter

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
	// logBytes of a kernel's own error output are kept, to explain its death.
	logBytes = 4 << 10
	// sandboxIDVariable stays the same through a pause, and differs in every new sandbox.
	sandboxIDVariable = "E2B_SANDBOX_ID"
)

// kernel is one life of a context's process.
type kernel struct {
	spec    jupyter.Spec
	dialect dialect
	process *spawn.Process

	// life ends, with the cause, when the kernel dies or is told to.
	life context.Context
	end  context.CancelCauseFunc
	// ready is closed once client is set and the start-up code has run, or life is over.
	ready  chan struct{}
	client *jupyter.Client
	// pipe is nil unless the dialect sends output through one.
	pipe *os.File
	// notices takes what the agent has to tell the running cell.
	notices chan string

	// env is what the kernel was last told. It belongs to whoever has the context's turn.
	env map[string]string

	mu  sync.Mutex
	log []byte
	// broken is why the agent has killed a kernel that it could not talk to.
	broken error
}

// launch starts a kernel's process, and does not wait until it is ready.
func (c *codeContext) launch() (_ *kernel, err error) {
	s := c.service
	actor, err := s.settings.Actor("")
	if err != nil {
		return nil, err
	}
	k := &kernel{spec: c.spec, dialect: c.dialect, ready: make(chan struct{}), notices: make(chan string, 1)}
	if k.env, err = k.variables(actor, nil); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return nil, err
	}
	k.life, k.end = context.WithCancelCause(context.Background())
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
		Config:   &processpb.ProcessConfig{Cmd: argv[0], Args: argv[1:], Envs: k.env, Cwd: &c.Cwd},
		Actor:    actor,
		Output:   k.keepLog,
		PartLost: k.notify,
		Ended: func(end *processpb.ProcessEvent_EndEvent) {
			k.end(k.causeOf(end))
			_ = os.RemoveAll(dir)
		},
	})
	if err != nil {
		return nil, err
	}
	go k.connect(connection)
	return k, nil
}

func (k *kernel) openPipe(path string, owner settings.Actor) (err error) {
	if err = unix.Mkfifo(path, 0o600); err != nil {
		return err
	}
	// Opened for writing too, it neither waits for the kernel nor ends with it.
	if k.pipe, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return err
	}
	context.AfterFunc(k.life, func() { _ = k.pipe.Close() })
	return k.pipe.Chown(int(owner.UID), int(owner.GID))
}

func (k *kernel) writeConnection(path string, owner settings.Actor) (connection jupyter.Connection, err error) {
	dir := filepath.Dir(path)
	if k.dialect.unixSockets {
		connection = jupyter.OverUnixSockets(filepath.Join(dir, "socket"))
	} else if connection, err = jupyter.OverTCP(k.life); err != nil {
		return connection, err
	}
	text, err := json.Marshal(connection)
	if err == nil {
		err = os.WriteFile(path, text, 0o600)
	}
	uid, gid := int(owner.UID), int(owner.GID)
	if err == nil {
		err = os.Chown(path, uid, gid)
	}
	if err != nil {
		return connection, err
	}
	// The folder changes hands last, so that nobody can have put a link in it.
	return connection, os.Chown(dir, uid, gid)
}

func (k *kernel) connect(connection jupyter.Connection) {
	defer close(k.ready)
	giveUp := time.AfterFunc(startTimeout, func() { k.stop(fmt.Errorf("the kernel did not answer within %v", startTimeout)) })
	defer giveUp.Stop()
	var err error
	if k.client, err = jupyter.Connect(k.life, connection, k.loseConnection); err != nil {
		k.stopSoon(fmt.Errorf("cannot connect to the kernel: %w", err))
		return
	}
	context.AfterFunc(k.life, k.client.Close)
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

// await returns once the kernel is ready for code.
func (k *kernel) await(ctx context.Context) error {
	select {
	case <-k.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	if cause := context.Cause(k.life); cause != nil {
		return errors.New(strings.TrimSpace(fmt.Sprintf("cannot start the %s kernel: %v\n%s", k.spec.Language, cause, k.lastLog())))
	}
	return nil
}

// stop kills the kernel and all that it started. The first cause given is the one reported.
func (k *kernel) stop(cause error) {
	k.end(cause)
	k.process.Signal(unix.SIGKILL)
}

// loseConnection ends the kernel. To connect again would hide that output has been lost.
func (k *kernel) loseConnection(cause error) {
	k.stopSoon(fmt.Errorf("the connection to the kernel broke (%w)", cause))
}

// stopSoon is for a broken connection, which most often means that the kernel
// is dying. It returns once the kernel is dead.
func (k *kernel) stopSoon(cause error) {
	select {
	case <-k.life.Done():
	case <-time.After(time.Second):
	}
	k.mu.Lock()
	k.broken = cmp.Or(k.broken, cause)
	k.mu.Unlock()
	k.process.Signal(unix.SIGKILL)
	<-k.life.Done()
}

// causeOf prefers how a kernel died to the broken connection, unless it died of the kill in stopSoon.
func (k *kernel) causeOf(end *processpb.ProcessEvent_EndEvent) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	how := cmp.Or(end.GetError(), end.GetStatus())
	if k.broken != nil && how == "signal: "+unix.SIGKILL.String() {
		return k.broken
	}
	return fmt.Errorf("the kernel died (%s)", how)
}

func (k *kernel) interrupt() {
	// Either fails only if the kernel is gone.
	if strings.EqualFold(k.spec.InterruptMode, "message") || k.dialect.interruptByMessage {
		_ = k.client.Interrupt()
	} else if k.process.Running() {
		_ = unix.Kill(-k.process.Pid(), unix.SIGINT)
	}
}

// variables returns the kernel's whole environment for a cell that adds extra.
func (k *kernel) variables(actor settings.Actor, extra map[string]string) (map[string]string, error) {
	env, err := environment(actor, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(env, k.spec.Environment(env))
	maps.Copy(env, extra)
	return env, nil
}

func environment(actor settings.Actor, extra map[string]string) (map[string]string, error) {
	pairs, err := actor.Environ(extra)
	env := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env, err
}

// adjust brings the kernel's variables up to date. It costs nothing if they are.
func (k *kernel) adjust(store *settings.Store, extra map[string]string) error {
	actor, err := store.Actor("")
	if err != nil {
		return err
	}
	wanted, err := k.variables(actor, extra)
	if err != nil {
		return err
	}
	code := k.dialect.adjustment(k.env, wanted)
	// Even after a failure some may be set, and those must be taken back later.
	k.env = wanted
	return k.runSilently(code)
}

func (k *kernel) notify(text string) {
	select {
	case k.notices <- text:
	default:
	}
}

func (k *kernel) keepLog(stream spawn.Stream, data []byte) {
	if stream != spawn.Stderr {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.log = append(k.log, data[max(0, len(data)-logBytes):]...)
	k.log = k.log[max(0, len(k.log)-logBytes):]
}

func (k *kernel) lastLog() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return withoutColour(rpc.Text(string(k.log)))
}
