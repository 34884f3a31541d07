package fake

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
	"syscall"

	"connectrpc.com/connect"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

func (m *Machine) serveAgent() {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	routes.HandleFunc("PUT /layer", m.applyLayer)
	routes.HandleFunc("GET /files", m.download)
	routes.HandleFunc("POST /files", m.upload)
	routes.HandleFunc("POST /execute", m.runCell)
	serveUnary(routes, controlpbconnect.ControlInitProcedure, m.init)
	serveUnary(routes, controlpbconnect.ControlIdleProcedure, m.idle)
	acknowledge[controlpb.UsageRequest, controlpb.UsageResponse](routes, controlpbconnect.ControlUsageProcedure)
	acknowledge[controlpb.WarmRequest, controlpb.WarmResponse](routes, controlpbconnect.ControlWarmProcedure)
	acknowledge[controlpb.MountRequest, controlpb.MountResponse](routes, controlpbconnect.ControlMountProcedure)
	acknowledge[controlpb.KillForHostRequest, controlpb.KillForHostResponse](routes, controlpbconnect.ControlKillForHostProcedure)
	acknowledge[controlpb.KillForMemoryRequest, controlpb.KillForMemoryResponse](routes,
		controlpbconnect.ControlKillForMemoryProcedure)
	routes.Handle(processpbconnect.ProcessStartProcedure,
		connect.NewServerStreamHandlerSimple(processpbconnect.ProcessStartProcedure, m.startProcess))
	serveUnary(routes, processpbconnect.ProcessSendSignalProcedure, m.sendSignal)
	routes.Handle(jobpbconnect.NewJobsHandler(jobs{m}))

	server := &http.Server{ //nolint:gosec // It has no socket.
		BaseContext: func(net.Listener) context.Context { return m.ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			err := m.host.await(r.Context(), m.runsLocked)
			if err == nil {
				err = m.host.runHooks(r.Context(), Op(r.URL.Path), m)
			}
			if m.ctx.Err() != nil {
				panic(http.ErrAbortHandler)
			}
			if err != nil {
				_ = connect.NewErrorWriter().Write(w, r, err)
				return
			}
			routes.ServeHTTP(w, r)
		}),
	}
	m.listener = listener{conns: make(chan net.Conn), stopped: m.ctx.Done()}
	go func() { _ = server.Serve(m.listener) }()
}

func serveUnary[Request, Response any](routes *http.ServeMux, procedure string, serve func(*Request) (*Response, error)) {
	routes.Handle(procedure, connect.NewUnaryHandlerSimple(procedure,
		func(_ context.Context, request *Request) (*Response, error) { return serve(request) }))
}

// acknowledge serves an RPC that has no effect on a fake machine.
func acknowledge[Request, Response any](routes *http.ServeMux, procedure string) {
	serveUnary(routes, procedure, func(*Request) (*Response, error) { return new(Response), nil })
}

func (m *Machine) init(request *controlpb.InitRequest) (*controlpb.InitResponse, error) {
	m.host.update(func() { m.settings = request })
	return new(controlpb.InitResponse), nil
}

func (m *Machine) idle(*controlpb.IdleRequest) (*controlpb.IdleResponse, error) {
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	busy := m.hasDaemon || slices.ContainsFunc(m.processes, func(p *process) bool { return p.end == nil })
	return &controlpb.IdleResponse{Idle: !busy}, nil
}

// follow sends a process's log from an offset, and returns its end. Unless it is to wait, that may be nil.
func (m *Machine) follow(
	ctx context.Context, p *process, offset uint64, wait bool, send func(*jobpb.ReadResponse_Chunk) error,
) (*processpb.ProcessEvent_EndEvent, error) {
	for {
		var seen process
		err := m.host.await(ctx, func() bool {
			seen = *p
			return !wait || seen.size > offset || seen.end != nil
		})
		if m.ctx.Err() != nil {
			panic(http.ErrAbortHandler) // A machine that dies sends no error.
		}
		for _, chunk := range seen.log {
			skipped := max(offset, chunk.GetOffset()) - chunk.GetOffset()
			if err == nil && skipped < uint64(len(chunk.GetData())) {
				data := chunk.GetData()[skipped:]
				err = send(&jobpb.ReadResponse_Chunk{Offset: offset, Stream: chunk.GetStream(), Data: data})
				offset += uint64(len(data))
			}
		}
		if err != nil || seen.end != nil || !wait {
			return seen.end, err
		}
	}
}

func (m *Machine) startProcess(
	ctx context.Context, request *processpb.StartRequest, stream *connect.ServerStream[processpb.StartResponse],
) error {
	p := &process{config: request.GetProcess()}
	p.killAt, _ = ctx.Deadline()
	call, _ := connect.CallInfoForHandlerContext(ctx)
	m.spawn(p, call.RequestHeader())
	send := func(event *processpb.ProcessEvent) error { return stream.Send(&processpb.StartResponse{Event: event}) }
	started := &processpb.ProcessEvent_Start{Start: &processpb.ProcessEvent_StartEvent{Pid: p.pid}}
	if err := send(&processpb.ProcessEvent{Event: started}); err != nil {
		return err
	}
	end, err := m.follow(ctx, p, 0, true, func(chunk *jobpb.ReadResponse_Chunk) error {
		data := &processpb.ProcessEvent_DataEvent{Output: &processpb.ProcessEvent_DataEvent_Stdout{Stdout: chunk.GetData()}}
		if chunk.GetStream() == jobpb.Stream_STREAM_STDERR {
			data.Output = &processpb.ProcessEvent_DataEvent_Stderr{Stderr: chunk.GetData()}
		}
		return send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_Data{Data: data}})
	})
	if err != nil {
		return err
	}
	return send(&processpb.ProcessEvent{Event: &processpb.ProcessEvent_End{End: end}})
}

func (m *Machine) sendSignal(request *processpb.SendSignalRequest) (_ *processpb.SendSignalResponse, err error) {
	err = connect.NewError(connect.CodeNotFound, errors.New("no such process"))
	m.host.update(func() {
		for _, each := range m.processes {
			if each.pid == request.GetProcess().GetPid() && each.end == nil {
				each.signal(syscall.Signal(request.GetSignal()))
				err = nil
			}
		}
	})
	return new(processpb.SendSignalResponse), err
}

// runCell runs an interpreter cell as a Command. One that does not exit with 0 raises an error.
func (m *Machine) runCell(w http.ResponseWriter, r *http.Request) {
	var cell interpreterapi.Cell
	if err := json.NewDecoder(r.Body).Decode(&cell); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p := &process{config: &processpb.ProcessConfig{Cmd: cell.Code, Envs: cell.Env}}
	m.spawn(p, r.Header)
	send := func(event interpreterapi.Event) error {
		return errors.Join(json.NewEncoder(w).Encode(event), http.NewResponseController(w).Flush())
	}
	_ = send(interpreterapi.Event{Type: interpreterapi.TypeCount, Count: 1})
	end, err := m.follow(r.Context(), p, 0, true, func(chunk *jobpb.ReadResponse_Chunk) error {
		event := interpreterapi.Event{Type: interpreterapi.TypeStdout, Text: new(string(chunk.GetData()))}
		if chunk.GetStream() == jobpb.Stream_STREAM_STDERR {
			event.Type = interpreterapi.TypeStderr
		}
		return send(event)
	})
	if err != nil {
		return
	}
	if end.GetExitCode() != 0 {
		failure := &interpreterapi.Error{Name: "Error", Value: end.GetError()}
		_ = send(interpreterapi.Event{Type: interpreterapi.TypeError, Error: failure})
	}
	_ = send(interpreterapi.Event{Type: interpreterapi.TypeEnd})
}
