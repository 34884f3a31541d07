//go:build linux

// Cubby-bench measures a cubby binary against baselines. "cubby bench" runs it.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/host/runtime/container"
)

// cleanUpGrace keeps a hasty second Ctrl-C from cutting the clean-up short.
const cleanUpGrace = 3 * time.Second

func main() {
	// The bare runc baseline starts this binary again to guard its containers' disks.
	container.RunIfAsked()

	ctx, caught := watchSignals()
	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return
	}
	select {
	case number := <-caught:
		os.Exit(128 + int(number))
	default:
	}
	if wantJSON(cmd) {
		_ = writeJSON(os.Stderr, map[string]any{"error": map[string]any{"message": err.Error()}})
	} else {
		notice("%v", err)
	}
	os.Exit(1)
}

// watchSignals returns a context that the first signal cancels, and a channel that then holds that signal.
// The process lives on, to remove its servers and sandboxes, unless another signal comes after cleanUpGrace.
func watchSignals() (context.Context, <-chan syscall.Signal) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals, caught := make(chan os.Signal, 1), make(chan syscall.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it.
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		caught <- (<-signals).(syscall.Signal)
		cancel()
		time.Sleep(cleanUpGrace)
		signal.Stop(signals)
	}()
	return ctx, caught
}

func notice(format string, args ...any) { fmt.Fprintf(os.Stderr, "cubby: "+format+"\n", args...) }

func wantJSON(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
