// Package server reads the settings and wires every other package together.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"cubby/internal/client/console"
	"cubby/internal/cluster"
	"cubby/internal/host/egress"
	"cubby/internal/proto/local"
	"cubby/internal/server/httpapi"
	"cubby/internal/server/ingress"
	"cubby/internal/service/escalation"
	"cubby/internal/service/execute"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/task"
	"cubby/internal/service/template"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/storage/volume"
	"cubby/internal/util/durable"
	"cubby/internal/util/respond"
)

// Server is a running Cubby.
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
	volumes *volume.Manager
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
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	s.onClose(func() error { cancel(); running.Wait(); return nil })
	running.Go(func() { work(ctx) })
}

func (s *Server) path(name string) string { return filepath.Join(s.config.DataDir, name) }

func (s *Server) start(ctx context.Context) error {
	dir, lock, err := lockDir(s.config.DataDir, refuseIfHeld)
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

// startAPI starts the services that build on sandboxes and profiles, and returns the REST API's handler.
func (s *Server) startAPI(ctx context.Context, blobs blob.Store, public url.URL) (http.Handler, error) {
	executor := execute.New(execute.Config{Store: s.store, Sandboxes: s.sandboxes, Profiles: s.profiles})
	s.onClose(executor.Close)
	// After recovery, or a sandbox that died while the server was down would be charged for all that time.
	metering := project.StartMetering(s.store, s.config.Metering.Prices, s.config.Metering.AuditRetention, s.node.IsLeader)
	s.onClose(metering.Close)
	if err := s.startTasks(ctx, blobs); err != nil {
		return nil, err
	}
	backups, err := s.openBackups()
	if err != nil {
		return nil, err
	}
	api := httpapi.Services{
		Store: s.store, Keys: s.keys, Secrets: s.secrets, Tokens: s.tokens, Metering: metering,
		Sandboxes: s.sandboxes, Profiles: s.profiles, Escalations: s.escalations, Templates: s.templates,
		Execute: executor, Tasks: s.tasks, Volumes: s.volumes, Gateway: s.gateway,
		Runtimes: s.lifecycle.Runtimes, Pools: s.lifecycle.Pools, Capacity: s.lifecycle.Capacity,
		Backup: backups, Verifier: s.newVerifier(), Cluster: s.node, Public: public,
	}
	return api.Handler(), nil
}

func (s *Server) openStore(ctx context.Context) error {
	s.Key, s.serverKey = s.config.APIKey, s.config.Cluster.ServerKey
	open := s.openFiles
	if s.config.Cluster.isSet() {
		open = s.openCluster
	}
	records, err := open(ctx)
	if err != nil {
		return err
	}
	s.store, s.keys, s.tokens = records, project.NewKeys(records), project.NewTokens(s.serverKey)
	if s.secrets, err = project.NewSecrets(records, s.serverKey); err != nil {
		return err
	}
	return s.keys.SetAdminKey(ctx, s.Key)
}

// openFiles opens the database and the keys of a single server.
func (s *Server) openFiles(ctx context.Context) (*db.Store, error) {
	if err := s.checkNotANode(); err != nil {
		return nil, err
	}
	var err error
	if s.serverKey, err = project.LoadKeyFile(s.path(serverKeyFile)); err == nil && s.Key == "" {
		s.Key, err = project.LoadKeyFile(s.path(local.AdminKeyFile))
	}
	if err != nil {
		return nil, err
	}
	records, err := db.Open(ctx, s.path(databaseFile))
	if err != nil {
		return nil, err
	}
	s.onClose(records.Close)
	// A failure does not stop the start: plain records stay readable, and only a running server can free a full disk.
	if records.EncryptOldRecords(ctx) != nil {
		s.encryptInBackground(ctx, records)
	}
	return records, nil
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
