package template

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// The most that one build's commands may add to its log.
const (
	maxPrintedLines = 20_000
	maxPrintedBytes = 4 << 20
)

const (
	// flushDelay gathers a burst of lines into one write.
	flushDelay = 100 * time.Millisecond
	// maxTextBytes bounds what others can make the builder itself say.
	maxTextBytes = 64 << 10
)

// journal writes one attempt's log to the store.
type journal struct {
	// ctx ends the wait for a database that is away.
	ctx       context.Context
	store     *db.Store
	attemptID string
	secrets   []string

	// mu is held while writing, which holds up a command that prints too fast.
	mu                         sync.Mutex
	written                    int
	pending                    []model.LogLine
	printedLines, printedBytes int
	full                       bool
}

// keepSecret is for before the first step, while one goroutine writes the log.
func (j *journal) keepSecret(secrets ...string) { j.secrets = secrets }

// hideSecrets also makes text fit for any database.
func (j *journal) hideSecrets(text string) string {
	for _, secret := range j.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxTextBytes)], "\x00", ""), "\uFFFD")
}

func (j *journal) info(stage, text string) { build.Log(j.add).Info(stage, text) }

func (j *journal) add(line build.Line) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if line.Printed {
		if j.full {
			return
		}
		j.printedLines, j.printedBytes = j.printedLines+1, j.printedBytes+len(line.Text)
		if j.full = j.printedLines > maxPrintedLines || j.printedBytes > maxPrintedBytes; j.full {
			line.Level, line.Text = "warn", "The log is full, so what commands print is left out from here on; a failure still shows its last lines"
		}
	}
	if len(j.pending) == 0 {
		time.AfterFunc(flushDelay, j.flush)
	}
	j.pending = append(j.pending, model.LogLine{At: time.Now(), Level: line.Level, Stage: line.Stage, Message: j.hideSecrets(line.Text)})
}

func (j *journal) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	// In small writes, since every create waits for the same writer.
	for lines := range slices.Chunk(j.pending, 100) {
		if err := apierr.RetryOutages(j.ctx, func() error { return j.store.AddLogLines(j.ctx, j.attemptID, j.written, lines) }); err != nil {
			slog.Debug("cannot write a build's log; its template may have been deleted", "build", j.attemptID, "error", err)
			break
		}
		j.written += len(lines)
	}
	j.pending = nil
}
