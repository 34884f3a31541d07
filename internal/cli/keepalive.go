package cli

import (
	"context"
	"net/http"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const (
	// lease is how long a sandbox that we keep alive outlives us.
	lease      = 5 * time.Minute
	leaseCheck = 2 * time.Second
)

// keepAlive lengthens a sandbox's life until stop is called. It never shortens
// it, and leaves a paused sandbox alone.
func keepAlive(ctx context.Context, api *client.Client, id string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// The two clocks may disagree, so we also go by the time since the last renewal.
		for renewed := time.Now(); ; {
			info, err := api.Info(ctx, id)
			due := time.Until(info.EndAt) < lease/2 || time.Since(renewed) > lease/2
			if err == nil && due && info.State == rest.SandboxStateRunning && renew(ctx, api, id) {
				renewed = time.Now()
			}
			if wait.For(ctx, leaseCheck) != nil {
				return
			}
		}
	}()
	return func() { cancel(); <-stopped }
}

// renew asks for less if the lease is more than the server allows.
func renew(ctx context.Context, api *client.Client, id string) bool {
	for life := lease; life > leaseCheck; life /= 2 {
		_, err := api.Connect(ctx, id, rest.ConnectRequest{Timeout: new(client.Seconds(life))})
		if client.Status(err) != http.StatusBadRequest {
			return err == nil
		}
	}
	return false
}
