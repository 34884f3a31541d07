package server

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"cubby/internal/client"
	"cubby/internal/client/mcp"
	"cubby/internal/server/backup"
	"cubby/internal/server/backup/verify"
	"cubby/internal/server/httpapi"
	"cubby/internal/service/escalation"
	"cubby/internal/service/execute"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/task"
	"cubby/internal/storage/blob"
)

func (s *Server) startProfiles(ctx context.Context) {
	s.config.Profiles.OpenPackageSources(s.gateway.SourceHosts)
	s.profiles = &policy.Service{Set: s.config.Profiles, Store: s.store, Sandboxes: s.sandboxes, Templates: s.templates}
	s.sandboxes = s.profiles
	s.escalations = escalation.Start(ctx, escalation.Config{
		Store: s.store, Sandboxes: s.sandboxes, Profiles: s.profiles, IsLeader: s.node.IsLeader,
	})
	s.onClose(s.escalations.Close)
}

// startAPI starts the services that build on sandboxes and profiles, and returns the REST API's handler.
func (s *Server) startAPI(ctx context.Context, blobs blob.Store, public url.URL) (http.Handler, error) {
	executor := execute.New(execute.Config{Store: s.store, Sandboxes: s.sandboxes, Profiles: s.profiles})
	s.onClose(executor.Close)
	// After recovery, or a sandbox that died while the server was down would be charged for all that time.
	metering := project.StartMetering(s.store, s.config.Prices, s.config.AuditRetention, s.node.IsLeader)
	s.onClose(metering.Close)
	if err := s.startTasks(ctx, blobs); err != nil {
		return nil, err
	}
	if s.node == nil {
		if err := backup.RemoveLeftovers(s.config.DataDir); err != nil {
			return nil, err
		}
	}
	api := httpapi.Services{
		Store: s.store, Keys: s.keys, Secrets: s.secrets, Tokens: s.tokens, Metering: metering,
		Sandboxes: s.sandboxes, Profiles: s.profiles, Escalations: s.escalations, Templates: s.templates,
		Execute: executor, Tasks: s.tasks, Volumes: s.lifecycle.Volumes, Gateway: s.gateway,
		Runtimes: s.lifecycle.Runtimes, Pools: s.lifecycle.Pools, Capacity: s.lifecycle.Capacity,
		Cluster: s.node, Public: public,
		Backup:   &backup.Source{Stack: s.lifecycle, DataDir: s.config.DataDir, Tasks: s.tasks},
		Verifier: verify.New(s.lifecycle, s.templates, s.tasks, s.node),
	}
	return api.Handler(), nil
}

func (s *Server) startTasks(ctx context.Context, blobs blob.Store) (err error) {
	s.tasks, err = task.Start(ctx, task.Config{
		Store:      s.store,
		Blobs:      blobs,
		Sandboxes:  s.sandboxes,
		Profiles:   s.profiles,
		Secrets:    s.secrets,
		IsLeader:   s.node.IsLeader,
		Webhooks:   s.gateway.Dialer.Transport(),
		MaxRunning: s.config.MaxTasks,
		Retention:  s.config.TaskRetention,
		MaxBytes:   int64(s.config.TaskStorageMB) << 20,
	})
	if err == nil {
		s.onClose(s.tasks.Close)
	}
	return err
}

// withMCP serves /mcp in front of the API. The MCP tools call front's handler in process, with their caller's own key,
// or as the caller in the request's context.
func (s *Server) withMCP(api http.Handler, front *http.Server) http.Handler {
	tools := mcp.NewHandler(func(r *http.Request) (*client.Client, error) {
		key := project.KeyIn(r.Header)
		_, err := s.keys.Authenticate(r.Context(), key)
		return client.InProcess(front.Handler, r, key), err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.TrimSuffix(r.URL.Path, "/") == "/mcp" {
			tools.ServeHTTP(w, r)
		} else {
			api.ServeHTTP(w, r)
		}
	})
}
