// Package backend runs a throw-away PostgreSQL and SeaweedFS, for the cluster's
// benchmark and its tests. Both are found in PATH, and listen on their usual
// ports, so they need a network namespace of their own.
package backend

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"cubby/internal/util/wait"
)

const startTimeout = 3 * time.Minute

// Place is where a service runs.
type Place struct {
	IP string
	// Within runs work on a thread in the network namespace.
	Within func(work func() error) error
}

// Dial connects to an IP address from inside the network namespace.
func (p Place) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = p.Within(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// process is a program with a folder of its own, which is kept across restarts.
type process struct {
	Place
	program, dir, port string
	// crashSignal ends the program at once.
	crashSignal syscall.Signal
	running     *os.Process
	exited      chan struct{}
}

func newProcess(place Place, name, port string, crashSignal syscall.Signal) (p process, err error) {
	p = process{Place: place, port: port, crashSignal: crashSignal}
	if p.program, err = exec.LookPath(name); err != nil {
		return p, fmt.Errorf("%s is not in PATH: install it, as `scripts/install cluster` does", name)
	}
	// Unlike /tmp, /var/tmp is on a disk everywhere.
	p.dir, err = os.MkdirTemp("/var/tmp", "cubby-"+name+"-")
	return p, err
}

// start returns once ready succeeds. The program is killed if this process ends.
func (p *process) start(ctx context.Context, cmd *exec.Cmd, ready func(context.Context) error) error {
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = p.dir, []string{"PATH=" + os.Getenv("PATH")}, log, log
	cmd.SysProcAttr.Pdeathsig, cmd.SysProcAttr.Setsid = syscall.SIGKILL, true
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig is sent when the starting thread ends, so no other goroutine may use that thread.
		runtime.LockOSThread()
		defer close(exited)
		defer cancel()
		err := p.Within(cmd.Start)
		if started <- err; err == nil {
			_ = cmd.Wait() // It is meant to be ended by a signal.
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.running, p.exited = cmd.Process, exited
	err = wait.Retry(ctx, wait.Backoff{Min: 100 * time.Millisecond}, wait.Always, func() error { return ready(ctx) })
	if err != nil {
		output, _ := os.ReadFile(log.Name())
		return fmt.Errorf("%s did not start: %w\n%s", p.program, err, output[max(0, len(output)-4000):])
	}
	return nil
}

// Address returns the server's host and port.
func (p *process) Address() string { return net.JoinHostPort(p.IP, p.port) }

// Crash ends the server without a checkpoint, so that the next start must recover.
func (p *process) Crash() {
	if p.running != nil {
		_ = p.running.Signal(p.crashSignal) // It may have ended.
		<-p.exited
		p.running = nil
	}
}

// Close stops the server and removes its data.
func (p *process) Close() error {
	p.Crash()
	return os.RemoveAll(p.dir)
}
