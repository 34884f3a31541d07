package server

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"cubby/internal/host/egress"
	"cubby/internal/service/escalation"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/template"
	"cubby/internal/util/respond"
)

// profilesKey is the one key of the configuration file that is no flag.
const profilesKey = "profiles"

func poolsOf(profiles policy.Set) (pools []template.SizedPool) {
	for _, each := range profiles {
		if each.PoolSize > 0 {
			pools = append(pools, template.SizedPool{
				Template: strings.ToLower(cmp.Or(each.Template, template.Base)), Runtime: each.Runtime, Size: each.Size,
				Count: each.PoolSize,
			})
		}
	}
	return pools
}

func (s *Server) startProfiles(ctx context.Context) {
	s.config.Profiles.OpenPackageSources(s.gateway.SourceHosts)
	s.profiles = &policy.Service{Set: s.config.Profiles, Store: s.store, Sandboxes: s.sandboxes, Templates: s.templates}
	s.sandboxes = s.profiles
	s.escalations = escalation.Start(ctx, escalation.Config{
		Store: s.store, Sandboxes: s.sandboxes, Profiles: s.profiles, IsLeader: s.node.IsLeader,
	})
	s.onClose(s.escalations.Close)
}

// offerAtGateway serves the API to each sandbox whose profile allows it. The sandbox is the caller, whatever key it sends.
func (s *Server) offerAtGateway(handler http.Handler) {
	s.gateway.Offer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		owner, _ := egress.OwnerIn(r.Context())
		caller, err := s.profiles.SandboxAsCaller(r.Context(), owner.Project, owner.Sandbox)
		if err != nil {
			respond.Error(w, err)
			return
		}
		handler.ServeHTTP(w, r.WithContext(project.WithCaller(r.Context(), caller)))
	}))
}
