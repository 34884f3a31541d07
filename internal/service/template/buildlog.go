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
	// flushDelay batches a burst of lines into one write.
	flushDelay = 100 * time.Millisecond
	// maxTextBytes bounds the builder's own lines, which may quote untrusted text.
	maxTextBytes = 64 << 10
)

// buildLog writes one build's log to the database.
type buildLog struct {
	// ctx ends the retries during a database outage.
	ctx       context.Context
	store     *db.Store
	attemptID string
	// secrets is set before the first step, while only one goroutine writes the log.
	secrets []string

	// mu is held while writing, which slows down a command that prints too fast.
	mu                         sync.Mutex
	written                    int
	pending                    []model.LogLine
	printedLines, printedBytes int
	full                       bool
}

// hideSecrets also truncates the text and makes it valid UTF-8 with no NUL, as PostgreSQL requires.
func (j *buildLog) hideSecrets(text string) string {
	for _, secret := range j.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text[:min(len(text), maxTextBytes)], "\x00", ""), "\uFFFD")
}

func (j *buildLog) info(stage, text string) { build.Log(j.add).Info(stage, text) }

func (j *buildLog) add(line build.Line) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if line.Printed {
		if j.full {
			return
		}
		j.printedLines, j.printedBytes = j.printedLines+1, j.printedBytes+len(line.Text)
		j.full = j.printedLines > maxPrintedLines || j.printedBytes > maxPrintedBytes
		if j.full {
			line.Level = "warn"
			line.Text = "The log is full, so what commands print is left out from here on; a failure still shows its last lines"
		}
	}
	if len(j.pending) == 0 {
		time.AfterFunc(flushDelay, j.flush)
	}
	j.pending = append(j.pending, model.LogLine{
		At: time.Now(), Level: line.Level, Stage: line.Stage, Message: j.hideSecrets(line.Text),
	})
}

func (j *buildLog) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	// Small writes, since every create waits for the same database writer.
	for lines := range slices.Chunk(j.pending, 100) {
		err := apierr.RetryOutages(j.ctx, func() error { return j.store.AddLogLines(j.ctx, j.attemptID, j.written, lines) })
		if err != nil {
			slog.Debug("cannot write a build's log; its template may have been deleted", "build", j.attemptID, "error", err)
			break
		}
		j.written += len(lines)
	}
	j.pending = nil
}
