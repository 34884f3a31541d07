package cli

import (
	"context"
	"net/http"
	"sync"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const (
	// keepAliveLifetime is how long a sandbox that we keep alive outlives this process.
	keepAliveLifetime = 5 * time.Minute
	keepAliveInterval = 2 * time.Second
)

// keepAlive extends a sandbox's timeout until stop is called. It never shortens the timeout, and leaves a paused sandbox alone.
func keepAlive(ctx context.Context, api *client.Client, id string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var loop sync.WaitGroup
	// The two clocks may disagree, so we also go by the time since the last renewal.
	renewed := time.Now()
	loop.Go(func() {
		wait.NowAndEvery(ctx, keepAliveInterval, func() {
			info, err := api.Info(ctx, id)
			due := time.Until(info.EndAt) < keepAliveLifetime/2 || time.Since(renewed) > keepAliveLifetime/2
			if err == nil && due && info.State == rest.SandboxStateRunning && renew(ctx, api, id) {
				renewed = time.Now()
			}
		})
	})
	return func() { cancel(); loop.Wait() }
}

// renew extends the timeout, and asks for less if keepAliveLifetime is more than the server allows.
func renew(ctx context.Context, api *client.Client, id string) bool {
	for life := keepAliveLifetime; life > keepAliveInterval; life /= 2 {
		_, err := api.Connect(ctx, id, rest.ConnectRequest{Timeout: new(client.Seconds(life))})
		if client.Status(err) != http.StatusBadRequest {
			return err == nil
		}
	}
	return false
}
