// Package policytest puts the policy layer on a servicetest.Server, for the tests of the services that have callers.
package policytest

import (
	"context"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/servicetest"
)

// New returns a policy layer with those profiles, in which every template name resolves to the server's Source.
// Call it again after the server restarts.
func New(server *servicetest.Server, profiles policy.Set) *policy.Service {
	return &policy.Service{Set: profiles, Sandboxes: server.Manager, Store: server.DB, Templates: anyTemplate(server.Source)}
}

type anyTemplate model.Source

func (a anyTemplate) Resolve(context.Context, string, string) (model.Source, error) {
	return model.Source(a), nil
}

func (a anyTemplate) ResolveSnapshot(context.Context, string, string) (model.Source, error) {
	return model.Source(a), nil
}

func (a anyTemplate) RuntimeOf(context.Context, string, string) (string, error) {
	return a.Spec.Runtime, nil
}
