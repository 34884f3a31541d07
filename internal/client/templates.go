package client

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const preparationPoll = 200 * time.Millisecond

func preparationRoute(name, runtime string) string {
	return route("/api/templates/%s/prepare?", name) + query("runtime", runtime).Encode()
}

// Preparation says how far Prepare has come.
func (c *Client) Preparation(ctx context.Context, name, runtime string) (rest.Preparation, error) {
	return fetch[rest.Preparation](ctx, c, http.MethodGet, preparationRoute(name, runtime), nil)
}

// Prepare has a built-in template built unless it is ready, and waits for it.
// Each line of the progress goes to progress once.
func (c *Client) Prepare(ctx context.Context, name string, progress func(line string)) (rest.Preparation, error) {
	return c.PrepareUnder(ctx, name, "", progress)
}

// PrepareUnder is Prepare that, given a runtime, readies any template for that.
func (c *Client) PrepareUnder(ctx context.Context, name, runtime string, progress func(line string)) (rest.Preparation, error) {
	state, err := fetch[rest.Preparation](ctx, c, http.MethodPost, preparationRoute(name, runtime), nil)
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
