package client

import (
	"context"
	"fmt"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const preparationPoll = 200 * time.Millisecond

func preparationRoute(name, runtime string) string {
	return route("/api/templates/%s/prepare?", name) + query("runtime", runtime).Encode()
}

// Preparation returns the progress of Prepare.
func (c *Client) Preparation(ctx context.Context, name, runtime string) (rest.Preparation, error) {
	return get[rest.Preparation](ctx, c, preparationRoute(name, runtime))
}

// Prepare builds a built-in template unless it is ready or, given a runtime, warms up any template for that runtime.
// It waits for the build, and calls progress once with each line of the build's progress.
func (c *Client) Prepare(ctx context.Context, name, runtime string, progress func(line string)) (rest.Preparation, error) {
	state, err := post[rest.Preparation](ctx, c, preparationRoute(name, runtime), nil)
	if err != nil || state.Status == rest.PreparationStatusReady {
		return state, err
	}
	for shown := 0; ; {
		for _, line := range state.Progress[min(shown, len(state.Progress)):] {
			progress(line)
		}
		shown = len(state.Progress)
		switch state.Status {
		case rest.PreparationStatusReady:
			return state, nil
		case rest.PreparationStatusError:
			return state, fmt.Errorf("the template %s could not be prepared: %s", name, state.Error)
		case rest.PreparationStatusAbsent:
			return state, fmt.Errorf("the preparation of the template %s was interrupted: try again", name)
		}
		if err := wait.For(ctx, preparationPoll); err != nil {
			return state, err
		}
		if state, err = c.Preparation(ctx, name, runtime); err != nil {
			return state, err
		}
	}
}

// Templates lists the project's own templates, newest first.
func (c *Client) Templates(ctx context.Context) ([]rest.Template, error) {
	return fetchPages[rest.Template](ctx, c, "/v2/templates", query())
}

// BuiltInTemplates lists the templates that every project has.
func (c *Client) BuiltInTemplates(ctx context.Context) ([]rest.Template, error) {
	return get[[]rest.Template](ctx, c, "/api/templates/built-in")
}

// Template describes a template or a snapshot.
func (c *Client) Template(ctx context.Context, name string) (rest.Template, error) {
	return get[rest.Template](ctx, c, route("/v2/templates/%s", name))
}

// DeleteTemplate deletes a template or a snapshot, or with "name:tag" one of its tags.
func (c *Client) DeleteTemplate(ctx context.Context, name string) error {
	return c.delete(ctx, route("/templates/%s", name))
}
