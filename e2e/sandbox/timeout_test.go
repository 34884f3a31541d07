package sandbox

import (
	"context"
	"net/http"
	"testing"
	"time"

	"cubby/e2e/harness"
)

func TestAPauseDoesNotUseUpACommandsTime(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	sandbox := server.Create(t, nil)
	const timeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	go func() { _, _ = sandbox.TryExec(ctx, "", "echo $$ >pid; sleep 1000") }()
	sandbox.Run(t, "until [ -s pid ]; do sleep 0.05; done")
	server.Call(t, http.MethodPost, "/sandboxes/"+sandbox.ID+"/pause", nil, nil)
	<-ctx.Done()
	server.Connect(t, sandbox.ID).Run(t, "sleep 1; kill -0 $(cat pid)")
}
