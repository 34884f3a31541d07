package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"

	"cubby/internal/client"
	"cubby/internal/proto/agentapi"
	"cubby/internal/util/textcut"
)

type outputInput struct {
	pidInput
	Offset  int64  `json:"offset,omitempty" jsonschema:"Where to begin, in bytes of both streams together"`
	Pattern string `json:"pattern,omitempty" jsonschema:"A regular expression (RE2): give only the lines that match, each after its offset"`
	WaitMs  int64  `json:"waitMs,omitempty" max:"600000" jsonschema:"Wait up to this long for the command to end or, with a pattern, for a match"`
}

type output struct {
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	NextOffset int64  `json:"nextOffset"`
	TotalBytes int64  `json:"totalBytes" jsonschema:"How much it has printed so far"`
	LostBytes  int64  `json:"lostBytes,omitempty" jsonschema:"How much of this part is gone: only the last 64 MB are kept"`
	Running    bool   `json:"running"`
	ExitCode   *int   `json:"exitCode,omitempty"`
}

func readOutput(ctx context.Context, sandbox *client.Sandbox, in outputInput) (output, error) {
	job, err := findJob(ctx, sandbox, in.PID)
	switch {
	case err != nil:
		return output{}, err
	case job == nil:
		return output{}, fmt.Errorf("Process %d not found. "+
			"Output is kept for background commands and for those that were cut, until %d more have ended.", in.PID, keptLogs)
	case in.Offset > int64(job.NextOffset):
		return output{}, fmt.Errorf("offset %d is past the end: process %d has printed %d bytes",
			in.Offset, in.PID, job.NextOffset)
	}
	var reader logReader = &pager{}
	if in.Pattern != "" {
		pattern, err := regexp.Compile(in.Pattern)
		if err != nil {
			return output{}, err
		}
		reader = newSearcher(pattern)
	}

	out := output{NextOffset: in.Offset}
	take := func(piece client.Piece) error {
		out.LostBytes += piece.Lost
		out.NextOffset = piece.Offset + int64(len(piece.Data)) + piece.Lost
		return reader.add(piece)
	}
	exit, err := sandbox.ReadJob(ctx, job.Key, in.Offset, false, take)
	if err == nil && exit == nil && in.WaitMs > 0 && !reader.done() {
		wait, cancel := context.WithTimeout(ctx, milliseconds(in.WaitMs))
		defer cancel()
		exit, err = sandbox.ReadJob(wait, job.Key, out.NextOffset, true, func(piece client.Piece) error {
			err := take(piece)
			if reader.done() {
				cancel()
			}
			return err
		})
		if wait.Err() != nil {
			err = ctx.Err()
		}
	}
	if err != nil && !errors.Is(err, errFull) {
		return output{}, err
	}
	out.TotalBytes = max(int64(job.NextOffset), out.NextOffset)
	reader.finish(&out, exit != nil)
	if exit != nil {
		out.ExitCode = &exit.Code
	} else if job.End != nil {
		out.ExitCode = new(agentapi.ExitCode(job.End))
	}
	out.Running = out.ExitCode == nil
	return out, nil
}

// logReader turns the pieces of a job's log into a result.
type logReader interface {
	// add returns errFull when it can take no more.
	add(client.Piece) error
	// done reports whether there is no need to wait for more output.
	done() bool
	// finish fills in the streams, and moves NextOffset back over what it has not used.
	finish(out *output, ended bool)
}

// pager keeps the log as it is.
type pager struct {
	stdout, stderr []byte
	// last is the stream that the latest piece went to.
	last   *[]byte
	unused int
}

func (p *pager) add(piece client.Piece) error {
	p.last = &p.stdout
	if piece.Stderr {
		p.last = &p.stderr
	}
	fits := min(len(piece.Data), maxStreamBytes-len(p.stdout)-len(p.stderr))
	*p.last = append(*p.last, piece.Data[:fits]...)
	p.unused = len(piece.Data) - fits
	if len(p.stdout)+len(p.stderr) == maxStreamBytes {
		return errFull
	}
	return nil
}

func (p *pager) done() bool { return false }

func (p *pager) finish(out *output, ended bool) {
	if p.last != nil && !ended {
		whole := textcut.TrimEnd(*p.last)
		p.unused += len(*p.last) - len(whole)
		*p.last = whole
	}
	out.Stdout, out.Stderr = asText(p.stdout), asText(p.stderr)
	out.NextOffset -= int64(p.unused)
}

// searcher keeps the lines that match.
type searcher struct {
	pattern        *regexp.Regexp
	stdout, stderr lines
	found          [2][]byte
	matchBudget    matchBudget
	// overflowAt is the offset of the first match that did not fit.
	overflowAt *int64
}

func newSearcher(pattern *regexp.Regexp) *searcher {
	s := &searcher{pattern: pattern}
	s.stdout.each, s.stderr.each = s.keepIn(&s.found[0]), s.keepIn(&s.found[1])
	return s
}

func (s *searcher) keepIn(found *[]byte) func([]byte, int64) error {
	return func(line []byte, offset int64) error {
		if !s.pattern.Match(line) {
			return nil
		}
		shown := fmt.Sprintf("%d:%s\n", offset, excerpt(line, s.pattern))
		if err := s.matchBudget.take(len(shown)); err != nil {
			s.overflowAt = cmp.Or(s.overflowAt, &offset)
			return err
		}
		*found = append(*found, shown...)
		return nil
	}
}

func (s *searcher) add(piece client.Piece) error {
	if piece.Stderr {
		return s.stderr.add(piece.Data, piece.Offset)
	}
	return s.stdout.add(piece.Data, piece.Offset)
}

func (s *searcher) done() bool { return s.matchBudget.entries > 0 }

func (s *searcher) finish(out *output, ended bool) {
	for _, stream := range []*lines{&s.stdout, &s.stderr} {
		// A line that has not ended may match now, as a prompt does, or once it has grown.
		if len(stream.pending) > 0 && !ended && s.overflowAt == nil && !s.pattern.Match(stream.pending) {
			out.NextOffset = min(out.NextOffset, stream.began)
		}
		_ = stream.flush() // overflowAt records a failure.
	}
	if s.overflowAt != nil {
		out.NextOffset = *s.overflowAt
	}
	out.Stdout, out.Stderr = string(s.found[0]), string(s.found[1])
}
