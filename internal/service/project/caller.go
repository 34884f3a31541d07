package project

import (
	"context"
	"time"

	"cubby/internal/model"
)

// Caller is who a request comes from: a key, or a sandbox that asks its gateway.
type Caller struct {
	// Key has no name for a sandbox, which is never an admin.
	model.Key
	// Sandbox is the sandbox that calls, if one does.
	Sandbox *model.Sandbox
	// Operator is an admin of the default project, who may act in any.
	Operator bool
}

// visitorPrefix keeps an operator's key name apart from the key names of the project that it selects.
const visitorPrefix = Default + "/"

func callerOf(key model.Key) Caller {
	return Caller{Key: key, Operator: key.Admin && key.Project == Default}
}

func (c Caller) visiting(project string) Caller {
	c.Project, c.Name = project, visitorPrefix+c.Name
	return c
}

// ID names the caller in records. No two callers of a project ever share one.
func (c Caller) ID() string {
	if c.Sandbox != nil {
		return "sandbox:" + c.Sandbox.ID
	}
	return "key:" + c.Name
}

// Owns reports whether the caller may see and change what creator made in its project.
func (c Caller) Owns(creator string) bool { return c.Admin || creator == c.ID() }

// OnlyCreator is the creator that the caller's lists are narrowed to, or empty for all.
func (c Caller) OnlyCreator() string {
	if c.Admin {
		return ""
	}
	return c.ID()
}

// EndsBy is when the caller itself is gone at the latest. Zero is never.
func (c Caller) EndsBy() time.Time {
	if c.Sandbox == nil {
		return time.Time{}
	}
	return c.Sandbox.Settings.Trust.EndsBy
}

type callerKey struct{}

// WithCaller makes requests with this context come from the caller, whatever key they carry.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerIn returns the caller that WithCaller put in a context.
func CallerIn(ctx context.Context) (Caller, bool) {
	caller, found := ctx.Value(callerKey{}).(Caller)
	return caller, found
}
