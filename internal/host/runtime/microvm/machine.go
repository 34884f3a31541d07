package microvm

import (
	"cmp"
	"context"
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
	configFile    = "make.json"
	diskFile      = "disk.ext4"
	controlSocket = "control.sock"
)

const (
	maxMessageBytes = 4 << 20
	// dialTimeout is short, since a kernel that is booting drops the attempt.
	dialTimeout = 2 * time.Second
	wakeTimeout = time.Minute
)

// machineConfig is what a later server, or a restore, must know of a machine's hardware.
type machineConfig struct {
	Emulated bool `json:"emulated"`
	// Modules is the name of the disk vmlayout.Modules.
	Modules string `json:"modules"`
	Shares  bool   `json:"shares,omitempty"`
}

type machine struct {
	*hostenv.Env
	config machineConfig
	rpc    controlpbconnect.KernelClient
	// controlLock is held during a connection to the VMM, which serves one at a time and has no backlog for more.
	controlLock chan struct{}
	// saving is a lock, held from the start of a save until the machine runs
	// again, and by work that must not overlap a save.
	saving     chan struct{}
	lostWrites atomic.Bool
	// stalled means that the machine waits for space on the host's disk.
	// clockBehind means that it has stalled since it last woke.
	stalled, clockBehind atomic.Bool
}

func newMachine(env *hostenv.Env) *machine {
	transport := &http.Transport{
		// The agent closes all connections after a restore.
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 16 << 10,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
			defer cancel()
			return env.Link().Dial(ctx, agentapi.ControlPort)
		},
	}
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	url := "http://" + net.JoinHostPort(agentapi.GuestIP, strconv.Itoa(agentapi.ControlPort))
	rpc := controlpbconnect.NewKernelClient(client, url,
		connect.WithReadMaxBytes(maxMessageBytes), connect.WithAcceptCompression("gzip", nil, nil))
	return &machine{Env: env, rpc: rpc, controlLock: make(chan struct{}, 1), saving: make(chan struct{}, 1)}
}

func (m *machine) Cause() string {
	return cmp.Or(m.LimitHit(), hostenv.FirstLine(m.Console), "its kernel was stopped")
}

func (m *machine) IsEmulated() bool { return m.config.Emulated }

func (m *machine) control(ctx context.Context, use func(vmm.Control) error) error {
	select {
	case m.controlLock <- struct{}{}:
		defer func() { <-m.controlLock }()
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
	return use(control)
}

// watchMemoryKills reports the agent's own OOM kills, at a rate that a hostile agent cannot raise.
func (m *machine) watchMemoryKills() {
	const maxGroups = 64
	for ; m.Alive.Err() == nil; m.Sleep(time.Second) {
		response, err := m.rpc.AwaitMemoryKill(m.Alive, &controlpb.AwaitMemoryKillRequest{})
		if err == nil {
			groups := response.GetProcessGroups()
			m.ReportMemoryKill(groups[:min(len(groups), maxGroups)])
		}
	}
}
