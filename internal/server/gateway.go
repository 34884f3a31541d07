package server

import (
	"net/http"

	"cubby/internal/host/egress"
	"cubby/internal/service/project"
	"cubby/internal/util/respond"
)

func (s *Server) startGateway() error {
	dialer, err := egress.NewDialer(s.config.Egress)
	if err != nil {
		return err
	}
	s.gateway, err = egress.Start(egress.Config{
		Store:       s.store,
		Dialer:      dialer,
		Secrets:     s.secrets,
		ServerKey:   s.serverKey,
		HostSources: s.config.HostSources,
	})
	if err == nil {
		s.onClose(s.gateway.Close)
	}
	return err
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
