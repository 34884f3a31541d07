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
				Template: strings.ToLower(cmp.Or(each.Template, template.Base)), Runtime: each.Runtime, Size: each.Size, Count: each.PoolSize,
			})
		}
	}
	return pools
}

func (s *Server) startProfiles(ctx context.Context) {
	services := &s.services
	s.config.Profiles.OpenPackageSources(services.Gateway.SourceHosts)
	services.Profiles = &policy.Service{Set: s.config.Profiles, Store: services.Store, Sandboxes: services.Sandboxes, Templates: services.Templates}
	services.Sandboxes = services.Profiles
	services.Escalations = escalation.Start(ctx, escalation.Config{Store: services.Store, Sandboxes: services.Sandboxes, Profiles: services.Profiles, IsLeader: services.Cluster.IsLeader})
	s.onClose(services.Escalations.Close)
}

// offerAtGateway serves each sandbox whose profile says so as a caller of its own, whatever key it sends.
func (s *Server) offerAtGateway(handler http.Handler) {
	s.services.Gateway.Offer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		owner, _ := egress.OwnerIn(r.Context())
		caller, err := s.services.Profiles.SandboxAsCaller(r.Context(), owner.Project, owner.Sandbox)
		if err != nil {
			respond.Error(w, err)
			return
		}
		handler.ServeHTTP(w, r.WithContext(project.WithCaller(r.Context(), caller)))
	}))
}
