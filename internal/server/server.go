// Package server reads the settings and wires every other package together.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"cubby/internal/client/console"
	"cubby/internal/cluster"
	"cubby/internal/host/egress"
	"cubby/internal/proto/local"
	"cubby/internal/server/datadir"
	"cubby/internal/server/ingress"
	"cubby/internal/service/escalation"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/task"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/util/durable"
	"cubby/internal/util/respond"
	"cubby/internal/util/workgroup"
)

type Server struct {
	// URL reaches the server from its own host. Key is the admin's API key.
	URL, Key string
	// Listening is the address of its port, also if Linux chose the port.
	Listening string

	config    Config
	serverKey string

	store   *db.Store
	keys    *project.Keys
	secrets *project.Secrets
	tokens  project.Tokens
	// node is nil, and member empty, on a single server.
	node    *cluster.Node
	member  member
	gateway *egress.Gateway
	// sandboxes is the top of the stack, policy(router(local)). lifecycle has the local layer and its parts.
	sandboxes   sandbox.Service
	lifecycle   *lifecycle.Stack
	templates   *template.Service
	profiles    *policy.Service
	escalations *escalation.Service
	tasks       *task.Service

	failed chan error
	// cleanups are the steps of Close, which runs them in reverse.
	cleanups []func() error
}

// Start returns once the server listens. The base template may still be building.
func Start(ctx context.Context, config Config) (*Server, error) {
	if err := errors.Join(config.check(), closeDescriptorsOnExec()); err != nil {
		return nil, err
	}
	s := &Server{config: config, failed: make(chan error, 1)}
	if err := s.start(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close suspends the running sandboxes to disk, or moves them to other nodes, and stops.
func (s *Server) Close() (err error) {
	for _, step := range slices.Backward(s.cleanups) {
		err = errors.Join(err, step())
	}
	s.cleanups = nil
	return err
}

func (s *Server) onClose(step func() error) { s.cleanups = append(s.cleanups, step) }

// inBackground runs work until the server closes, which waits for it.
func (s *Server) inBackground(ctx context.Context, work func(context.Context)) {
	group := workgroup.New(ctx)
	s.onClose(func() error { group.Close(); return nil })
	group.Go(func() { work(group.Context()) })
}

func (s *Server) path(name string) string { return filepath.Join(s.config.DataDir, name) }

func (s *Server) start(ctx context.Context) error {
	dir, lock, err := datadir.Lock(s.config.DataDir, datadir.RefuseIfHeld)
	if err != nil {
		return err
	}
	s.config.DataDir = dir
	s.onClose(lock.Close)
	_ = os.Remove(s.path(reserveFile)) // A first start finds none.
	defer s.keepReserve(ctx)
	// Before any sandbox is touched, so that a taken port changes nothing.
	socket, err := listen(s.config.Listen)
	if err != nil {
		return fmt.Errorf("cannot listen (choose another address with --listen): %w", err)
	}
	listener, public, err := s.config.Public.open(socket)
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	s.onClose(func() error { _ = listener.Close(); return nil })
	if err := s.openStore(ctx); err != nil {
		return err
	}
	blobs, err := s.openBlobs()
	if err != nil {
		return err
	}
	web, peers := newWebServer(), newWebServer()
	// These stop after the sandboxes do, so that requests in flight get their responses.
	s.onClose(func() error { return errors.Join(shutDown(web), shutDown(peers)) })
	s.onClose(s.leave)
	if err := s.startGateway(); err != nil {
		return err
	}
	if err := s.startSandboxes(ctx); err != nil {
		return err
	}
	if err := s.startTemplates(ctx); err != nil {
		return err
	}
	s.startProfiles(ctx)
	api, err := s.startAPI(ctx, blobs, public)
	if err != nil {
		return err
	}
	api = console.Before(s.withMCP(api, web))
	web.Handler = respond.BoundUnreadBodies(ingress.New(s.lifecycle.Manager, s.node, s.tokens, api))
	s.offerAtGateway(web.Handler)
	if err := s.acceptWork(ctx, web, peers); err != nil {
		return err
	}
	s.serve(web, listener)
	return s.announce(listener.Addr().(*net.TCPAddr))
}

// announce tells clients on this machine where the server is.
func (s *Server) announce(address *net.TCPAddr) error {
	s.Listening = address.String()
	reachable := *address
	if reachable.IP.IsUnspecified() {
		reachable.IP = net.IPv4(127, 0, 0, 1)
	}
	s.URL = "http://" + reachable.String()
	encoded, err := json.Marshal(local.Server{URL: s.URL, PID: os.Getpid()})
	if err != nil {
		return err
	}
	path := s.path(local.ServerFile)
	s.onClose(func() error { _ = os.Remove(path); return nil })
	return errors.Join(durable.WriteFile(path, encoded), os.Chmod(path, 0o644))
}

// closeDescriptorsOnExec stops children from inheriting file descriptors that the server was started with, or that
// libraries opened as they loaded. Newer mmdebstrap even fails on two of them.
func closeDescriptorsOnExec() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}
