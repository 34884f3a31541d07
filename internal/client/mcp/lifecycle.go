package mcp

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

func milliseconds(count int64) time.Duration { return time.Duration(count) * time.Millisecond }

// lifetime converts milliseconds to the API's seconds. Zero selects the server's default.
func lifetime(ms int64) *int {
	if ms == 0 {
		return nil
	}
	return new(client.Seconds(milliseconds(ms)))
}

type summary struct {
	SandboxID  string            `json:"sandboxId"`
	TemplateID string            `json:"templateId"`
	Runtime    string            `json:"runtime"`
	Emulated   bool              `json:"emulated,omitempty" jsonschema:"Its microVM runs in software, with no hardware boundary"`
	CreatedAt  time.Time         `json:"createdAt"`
	Metadata   map[string]string `json:"metadata"`
	State      rest.SandboxState `json:"state" jsonschema:"running or paused"`
	EndAt      time.Time         `json:"endAt,omitzero" jsonschema:"When a running sandbox's time runs out"`
}

func summarize(info rest.SandboxDetail) summary {
	s := summary{
		SandboxID: info.SandboxID, TemplateID: cmp.Or(info.Alias, info.TemplateID),
		Runtime: info.Runtime, Emulated: info.Emulated,
		CreatedAt: info.StartedAt, Metadata: info.Metadata, State: info.State,
	}
	if s.Metadata == nil {
		s.Metadata = map[string]string{}
	}
	if s.State == rest.SandboxStateRunning {
		s.EndAt = info.EndAt
	}
	return s
}

type createInput struct {
	TemplateID string            `json:"templateId,omitempty" jsonschema:"A template or snapshot; base by default. sandbox_run_code needs code-interpreter-v1"`
	TimeoutMs  int64             `json:"timeoutMs,omitempty" jsonschema:"How long it lives: by default 300000, and at most 86400000, unless the server is set otherwise"`
	Metadata   map[string]string `json:"metadata,omitempty" jsonschema:"Labels, which sandbox_list shows"`
	Runtime    string            `json:"runtime,omitempty" jsonschema:"What isolates it: container, gvisor or microvm. By default the profile's or the template's"`
}

type created struct {
	Message string `json:"message"`
	summary
	GitAuth string `json:"gitAuth"`
}

func (c caller) create(ctx context.Context, in createInput) (created, error) {
	sandbox, err := c.api.Create(ctx, rest.NewSandbox{
		TemplateID: in.TemplateID, Runtime: in.Runtime, Timeout: lifetime(in.TimeoutMs), Metadata: in.Metadata,
	})
	if err != nil {
		return created{}, err
	}
	info, err := c.info(ctx, sandbox.ID)
	if err != nil {
		return created{}, err
	}
	return created{"Sandbox created", summarize(info), c.gitAuth(ctx, info, true)}, nil
}

type listInput struct {
	State  string `json:"state,omitempty" default:"running" enum:"running paused all"`
	Offset int    `json:"offset,omitempty" jsonschema:"How many to skip"`
}

type sandboxList struct {
	Sandboxes []summary `json:"sandboxes"`
	pagination
}

func (l sandboxList) text() string {
	if len(l.Sandboxes) == 0 {
		return `No sandboxes. Call sandbox_create, or look for paused ones with state "all".`
	}
	return indented(l.Sandboxes) + l.notice()
}

func (c caller) list(ctx context.Context, in listInput) (out sandboxList, err error) {
	var filter client.Filter
	if in.State != "all" {
		filter.State = rest.SandboxState(in.State)
	}
	all, err := c.api.List(ctx, filter)
	out.Sandboxes, out.pagination = page(all, in.Offset, summarize)
	return out, err
}

func (c caller) describe(ctx context.Context, in target) (summary, error) {
	info, err := c.info(ctx, in.SandboxID)
	return summarize(info), err
}

func (c caller) kill(ctx context.Context, in target) (confirmation, error) {
	return confirm("Sandbox %s killed.", in.SandboxID), explainMissing(in.SandboxID, c.api.Kill(ctx, in.SandboxID))
}

type keepAliveInput struct {
	target
	TimeoutMs int64 `json:"timeoutMs" min:"1" jsonschema:"The lifetime from now on"`
}

func (c caller) keepAlive(ctx context.Context, in keepAliveInput) (confirmation, error) {
	if _, err := c.running(ctx, in.SandboxID); err != nil {
		return confirmation{}, err
	}
	life := milliseconds(in.TimeoutMs)
	err := c.api.SetTimeout(ctx, in.SandboxID, life)
	return confirm("Sandbox %s will live for %d seconds from now.", in.SandboxID, client.Seconds(life)), err
}

type paused struct {
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId"`
	Hint      string `json:"hint"`
}

func (c caller) pause(ctx context.Context, in target) (paused, error) {
	err := c.api.Pause(ctx, in.SandboxID, rest.PauseRequest{})
	info, _ := c.api.Info(ctx, in.SandboxID) // It only adds detail to the result.
	if client.Status(err) == http.StatusConflict && info.State == rest.SandboxStatePaused {
		err = nil
	}
	message := "Sandbox paused"
	if info.PauseMode == rest.SandboxDetailPauseModeFilesystem {
		message += " with its files only: its processes have ended"
	}
	return paused{message, in.SandboxID, "Call sandbox_resume with this id to continue."}, explainMissing(in.SandboxID, err)
}

type resumeInput struct {
	target
	TimeoutMs int64 `json:"timeoutMs,omitempty" jsonschema:"How long it lives from now: by default 300000, unless the server is set otherwise"`
}

type resumed struct {
	Message   string `json:"message"`
	SandboxID string `json:"sandboxId"`
	GitAuth   string `json:"gitAuth"`
}

func (c caller) resume(ctx context.Context, in resumeInput) (resumed, error) {
	if _, err := c.api.Connect(ctx, in.SandboxID, rest.ConnectRequest{Timeout: lifetime(in.TimeoutMs)}); err != nil {
		return resumed{}, explainMissing(in.SandboxID, err)
	}
	info, err := c.info(ctx, in.SandboxID)
	if err != nil {
		return resumed{}, err
	}
	return resumed{"Sandbox resumed", in.SandboxID, c.gitAuth(ctx, info, false)}, nil
}

// running describes a sandbox, and fails if it is paused and does not auto-resume.
func (c caller) running(ctx context.Context, id string) (rest.SandboxDetail, error) {
	info, err := c.info(ctx, id)
	if err == nil && info.State == rest.SandboxStatePaused && !info.Lifecycle.AutoResume {
		err = fmt.Errorf("Sandbox %q is paused. Call sandbox_resume first.", id)
	}
	return info, err
}

func (c caller) info(ctx context.Context, id string) (rest.SandboxDetail, error) {
	info, err := c.api.Info(ctx, id)
	return info, explainMissing(id, err)
}

// explainMissing rewords a 404, for calls in which only the sandbox can be missing.
func explainMissing(id string, err error) error {
	if client.IsNotFound(err) || err != nil && !ids.Valid(id) {
		return fmt.Errorf("Sandbox %q not found. It may have expired: see sandbox_list, or call sandbox_create.", id)
	}
	return err
}
