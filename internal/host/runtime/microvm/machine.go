package microvm

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/controlpb/controlpbconnect"
)

// Names in a machine's folder. The first is also beside its saved memory.
const (
	makeFile      = "make.json"
	diskFile      = "disk.ext4"
	controlSocket = "control.sock"
)

const (
	maxMessageBytes = 4 << 20
	// dialTimeout is short, since a kernel that is booting drops the attempt.
	dialTimeout = 2 * time.Second
	wakeTimeout = time.Minute
)

// machineMake is what a later server, or a restore, must know of a machine's hardware.
type machineMake struct {
	Emulated bool `json:"emulated"`
	// Modules is the name of the disk vmlayout.Modules.
	Modules string `json:"modules"`
	Shares  bool   `json:"shares,omitempty"`
}

type machine struct {
	*hostenv.Env
	make   machineMake
	kernel controlpbconnect.KernelClient
	// talking is held during a talk with the monitor, which serves one at a time and refuses a queue of them.
	talking chan struct{}
	// saving is held from the start of a save until the machine runs again, and by whoever must not meet one.
	saving     chan struct{}
	lostWrites atomic.Bool
	// stalled says that it waits for room on the host's disk. clockBehind says that it has done so since it last woke.
	stalled, clockBehind atomic.Bool
}

func newMachine(b *hostenv.Env) *machine {
	transport := &http.Transport{
		// The agent closes all connections once it hears of a restore.
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 16 << 10,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
			defer cancel()
			return b.Link().Dial(ctx, agentapi.ControlPort)
		},
	}
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &machine{Env: b, talking: make(chan struct{}, 1), saving: make(chan struct{}, 1), kernel: controlpbconnect.NewKernelClient(client,
		"http://"+net.JoinHostPort(agentapi.GuestIP, strconv.Itoa(agentapi.ControlPort)),
		connect.WithReadMaxBytes(maxMessageBytes), connect.WithAcceptCompression("gzip", nil, nil))}
}

func (m *machine) watch() error {
	if m.Watch() != nil {
		return errors.New(m.Cause())
	}
	return nil
}

func (m *machine) Cause() string {
	return cmp.Or(m.LimitHit(), hostenv.FirstLine(m.Console), "its kernel was stopped")
}

func (m *machine) IsEmulated() bool { return m.make.Emulated }

func (m *machine) SetHalted(halted bool) { m.SetStopped(halted) }

func (m *machine) whileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(m.Alive, cancel)
	return ctx, func() { forget(); cancel() }
}

func (m *machine) control(ctx context.Context, talk func(vmm.Control) error) error {
	select {
	case m.talking <- struct{}{}:
		defer func() { <-m.talking }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	conn, err := m.dial(controlSocket)
	if err != nil {
		return err
	}
	control, err := monitor.Connect(ctx, conn)
	if err != nil {
		return err
	}
	defer control.Close()
	return talk(control)
}

// wake lets the machine run, and gives it the time and a new random state. It waits out a boot.
func (m *machine) wake(ctx context.Context, modulesReplaced bool) error {
	if err := m.control(ctx, vmm.Control.Continue); err != nil {
		// If the monitor is ending, that is the better cause.
		m.Nap(time.Second)
		return err
	}
	for {
		// The clock is read only once the agent listens, or it would be late by the wait.
		dialing, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := m.Link().Dial(dialing, agentapi.ControlPort)
		cancel()
		if err == nil {
			conn.Close()
			request := &controlpb.WakeRequest{UnixNanos: time.Now().UnixNano(), Seed: make([]byte, 64), ModulesReplaced: modulesReplaced}
			rand.Read(request.GetSeed())
			if _, err = m.kernel.Wake(ctx, connect.NewRequest(request)); connect.CodeOf(err) != connect.CodeUnavailable {
				return err
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		m.Nap(5 * time.Millisecond)
	}
}

// resume ends a save. It keeps trying, since until it succeeds the commands are frozen.
func (m *machine) resume() {
	if m.stalled.Load() && m.Alive.Err() == nil {
		time.AfterFunc(stallInterval, m.resume)
		return
	}
	m.clockBehind.Store(false)
	ctx, cancel := context.WithTimeout(m.Alive, wakeTimeout)
	defer cancel()
	switch err := m.unlessStalled(ctx, func(ctx context.Context) error { return m.wake(ctx, false) }); {
	case err == nil, m.Alive.Err() != nil:
		<-m.saving
	case errors.Is(err, errStalled):
		time.AfterFunc(stallInterval, m.resume)
	default:
		slog.Warn("cannot let a microVM go on; will try again", "machine", m.ID, "error", err)
		time.AfterFunc(wakeTimeout/4, m.resume)
	}
}

// hearMemoryKills passes on what the agent has done by itself, at a pace that a hostile one cannot raise.
func (m *machine) hearMemoryKills() {
	const maxGroups = 64
	for ; m.Alive.Err() == nil; m.Nap(time.Second) {
		if answer, err := m.kernel.AwaitMemoryKill(m.Alive, connect.NewRequest(&controlpb.AwaitMemoryKillRequest{})); err == nil {
			groups := answer.Msg.GetProcessGroups()
			m.ReportMemoryKill(groups[:min(len(groups), maxGroups)])
		}
	}
}
