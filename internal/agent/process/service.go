// Package process serves commands and terminals to the E2B SDKs.
package process

import (
	"context"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
)

// Service implements process.Process.
type Service struct {
	settings *settings.Store
	spawner  *spawn.Spawner

	// mu is held across a start, so that a command is in live before markEnded runs.
	mu sync.Mutex
	// Both lists are oldest first.
	live, ended []*command
}

func NewService(store *settings.Store, spawner *spawn.Spawner) *Service {
	return &Service{settings: store, spawner: spawner}
}

// Start runs a command and streams its events. The command survives a disconnect, but is killed at the request's
// deadline.
func (s *Service) Start(
	ctx context.Context, req *processpb.StartRequest, stream *connect.ServerStream[processpb.StartResponse],
) error {
	actor, err := s.settings.ActorOf(ctx)
	if err != nil {
		return err
	}
	var timeout time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		if timeout = time.Until(deadline); timeout <= 0 {
			return context.DeadlineExceeded
		}
	}
	c := &command{feed: newFeed(), tag: req.Tag, config: req.GetProcess()}
	reader := c.feed.subscribe()
	defer c.feed.unsubscribe(reader)

	s.mu.Lock()
	c.process, err = s.spawner.Start(spawn.Command{
		Config:   req.GetProcess(),
		Actor:    actor,
		Stdin:    req.Stdin == nil || req.GetStdin(),
		Terminal: req.GetPty(),
		Timeout:  timeout,
		Output:   c.feed.publish,
		Ended: func(end *processpb.ProcessEvent_EndEvent) {
			s.markEnded(c)
			c.feed.finish(end)
		},
	})
	if err == nil {
		s.live = append(s.live, c)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	return c.relay(ctx, reader, func(event *processpb.ProcessEvent) error {
		// The end event may arrive before ctx expires, and a timeout must not look like an ordinary failure.
		if end := event.GetEnd(); end != nil && c.process.TimedOut() {
			return rpc.Errorf(connect.CodeDeadlineExceeded, "%s", end.GetError())
		}
		return stream.Send(&processpb.StartResponse{Event: event})
	})
}

// Connect streams a command's events from now on.
func (s *Service) Connect(
	ctx context.Context, req *processpb.ConnectRequest, stream *connect.ServerStream[processpb.ConnectResponse],
) error {
	c, err := s.find(req.GetProcess())
	if err != nil {
		return err
	}
	reader := c.feed.subscribe()
	defer c.feed.unsubscribe(reader)
	return c.relay(ctx, reader, func(event *processpb.ProcessEvent) error {
		return stream.Send(&processpb.ConnectResponse{Event: event})
	})
}

func (c *command) relay(ctx context.Context, r *reader, send func(*processpb.ProcessEvent) error) error {
	start := &processpb.ProcessEvent_StartEvent{Pid: uint32(c.process.Pid())}
	if err := send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Start{Start: start}}); err != nil {
		return err
	}
	sendKeepalive := func() error {
		keepalive := &processpb.ProcessEvent_Keepalive{Keepalive: &processpb.ProcessEvent_KeepAlive{}}
		return send(&processpb.ProcessEvent{Event: keepalive})
	}
	for {
		if err := rpc.Await(ctx, r.ready, sendKeepalive); err != nil {
			return err
		}
		chunks, end, err := c.feed.take(r)
		if err != nil {
			return err
		}
		for _, chunk := range chunks {
			if err := send(chunk.event()); err != nil {
				return err
			}
		}
		if end != nil {
			return send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_End{End: end}})
		}
	}
}

func (c chunk) event() *processpb.ProcessEvent {
	data := &processpb.ProcessEvent_DataEvent{}
	switch c.stream {
	case spawn.Stdout:
		data.Output = &processpb.ProcessEvent_DataEvent_Stdout{Stdout: c.data}
	case spawn.Stderr:
		data.Output = &processpb.ProcessEvent_DataEvent_Stderr{Stderr: c.data}
	case spawn.Terminal:
		data.Output = &processpb.ProcessEvent_DataEvent_Pty{Pty: c.data}
	}
	return &processpb.ProcessEvent{Event: &processpb.ProcessEvent_Data{Data: data}}
}

// List returns the running commands, oldest first.
func (s *Service) List(context.Context, *processpb.ListRequest) (*processpb.ListResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &processpb.ListResponse{}
	for _, c := range s.live {
		if c.process.Running() {
			list.Processes = append(list.Processes,
				&processpb.ProcessInfo{Config: c.config, Pid: uint32(c.process.Pid()), Tag: c.tag})
		}
	}
	return list, nil
}

// Update resizes a terminal.
func (s *Service) Update(_ context.Context, req *processpb.UpdateRequest) (*processpb.UpdateResponse, error) {
	process, err := s.findRunning(req.GetProcess())
	if err == nil && req.GetPty() != nil {
		err = process.Resize(req.GetPty())
	}
	return &processpb.UpdateResponse{}, err
}

// SendSignal signals a command and its descendants. For SIGKILL it returns once the command has exited.
func (s *Service) SendSignal(ctx context.Context, req *processpb.SendSignalRequest) (*processpb.SendSignalResponse, error) {
	process, err := s.findRunning(req.GetProcess())
	if err != nil {
		return nil, err
	}
	switch req.GetSignal() {
	case processpb.Signal_SIGNAL_SIGTERM:
		process.Signal(unix.SIGTERM)
	case processpb.Signal_SIGNAL_SIGKILL:
		process.Signal(unix.SIGKILL)
		select {
		case <-process.Exited():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	default:
		return nil, rpc.Errorf(connect.CodeUnimplemented,
			"only SIGNAL_SIGKILL and SIGNAL_SIGTERM can be sent, not %v", req.GetSignal())
	}
	return &processpb.SendSignalResponse{}, nil
}
