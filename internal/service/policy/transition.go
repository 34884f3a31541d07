package policy

import (
	"context"

	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
)

// Request is the argument of Admit.
type Request struct {
	Profile, Template, Runtime string
	TrimTimeout                bool
	Request                    sandbox.CreateRequest
}

// Admission is the result of Admit.
type Admission struct{ Request sandbox.CreateRequest }

// Admit is being replaced by Create and CheckCreate, which take the caller from project.WithCaller,
// and the names from the fields of sandbox.CreateRequest.
func (s *Service) Admit(ctx context.Context, caller project.Caller, old Request) (Admission, error) {
	request := old.Request
	request.Profile, request.Template, request.Runtime = old.Profile, old.Template, old.Runtime
	request.TrimTimeout = old.TrimTimeout
	admitted, err := s.admit(ctx, caller, request)
	return Admission{admitted}, err
}
