package build

import (
	"bytes"
	"io"
	"strings"
	"sync"
)

const (
	// maxLineBytes is where a longer line of output is broken.
	maxLineBytes = 2048
	tailLines    = 20
)

// escapes matches a terminal's colour and cursor sequences, and other control characters.
var escapes = lazyPattern(`\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f\x{80}-\x{9f}]`)

type Line struct {
	// Stage is as in a Failure.
	Stage string
	// Level is "info", "warn" or "error".
	Level string
	Text  string
	// Printed is true for a command's output, and false for the builder's own messages.
	Printed bool
}

// Log receives a build's lines, from any goroutine.
type Log func(Line)

// Info says what the builder is doing.
func (l Log) Info(stage, text string) { l(Line{Stage: stage, Level: "info", Text: text}) }

// Capture logs what work prints. Its error is a *Failure with the last lines.
func (l Log) Capture(stage, what string, work func(output io.Writer) error) error {
	printed := &output{log: l, stage: stage}
	err := work(printed)
	if tail := printed.end(); err != nil {
		return &Failure{Stage: stage, What: what, Err: err, Output: tail}
	}
	return nil
}

// output turns what commands print into lines of a log.
type output struct {
	log   Log
	stage string

	mu      sync.Mutex
	partial []byte
	tail    []string
	ended   bool
}

func (o *output) Write(printed []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for rest := printed; len(rest) > 0 && !o.ended; {
		piece := rest[:min(len(rest), maxLineBytes-len(o.partial))]
		// A progress bar ends its lines with a carriage return.
		end := bytes.IndexAny(piece, "\r\n")
		if end >= 0 {
			piece = piece[:end+1]
		}
		o.partial, rest = append(o.partial, piece...), rest[len(piece):]
		if end >= 0 || len(o.partial) == maxLineBytes {
			o.flushLocked()
		}
	}
	return len(printed), nil
}

func (o *output) flushLocked() {
	text := strings.TrimRight(escapes().ReplaceAllString(strings.ToValidUTF8(string(o.partial), "\uFFFD"), ""), " \t\n")
	o.partial = o.partial[:0]
	if text == "" {
		return
	}
	text = hideLogins(text)
	o.tail = append(o.tail[max(len(o.tail)-tailLines+1, 0):], text)
	o.log(Line{Stage: o.stage, Level: "info", Text: text, Printed: true})
}

// end returns the last lines. Whatever is written later is dropped.
func (o *output) end() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushLocked()
	o.ended = true
	return o.tail
}
