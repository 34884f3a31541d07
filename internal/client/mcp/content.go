package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"cubby/internal/client"
	"cubby/internal/util/keylock"
	"cubby/internal/util/textcut"
)

const maxEditedBytes = 16 << 20

var fileLocks keylock.Locks

// lockFiles serializes read-modify-write calls on a sandbox's files. AI agents send several edits of one file at once,
// and without the lock only the last edit would survive.
func lockFiles(sandbox *client.Sandbox) (unlock func()) {
	unlock, _ = fileLocks.Lock(context.Background(), sandbox.ID) // Only the context can fail it.
	return unlock
}

type readInput struct {
	pathInput
	Offset *int64 `json:"offset,omitempty" jsonschema:"The byte to begin at"`
	Limit  int    `json:"limit,omitempty" min:"4" max:"200000" jsonschema:"How many bytes to read"`
}

type content struct {
	Content    string `json:"content"`
	Size       int64  `json:"size" jsonschema:"Of the whole file, in bytes"`
	NextOffset int64  `json:"nextOffset,omitempty" jsonschema:"Where the part that was left out begins"`
	notice     string
}

func (c content) text() string { return c.Content + c.notice }

func readFile(ctx context.Context, sandbox *client.Sandbox, in readInput) (content, error) {
	offset := *cmp.Or(in.Offset, new(int64))
	limit := cmp.Or(in.Limit, maxFileBytes)
	data, size, err := sandbox.ReadAt(ctx, in.Path, offset, limit+1)
	out := content{Size: max(size, 0)}
	switch {
	case err != nil:
		return out, err
	case len(data) == 0 && size >= 0 && offset > size:
		return out, fmt.Errorf("offset %d is past the end: %q has %d bytes", offset, in.Path, size)
	case offset > 0:
		whole := textcut.TrimStart(data)
		skipped := len(data) - len(whole)
		data, offset, limit = whole, offset+int64(skipped), limit-skipped
	}
	switch {
	case len(data) <= limit:
		out.Content = asText(data)
	case in.Offset != nil || in.Limit > 0 || size <= maxFileBytes:
		data = textcut.TrimEnd(data[:limit])
		out.Content, out.NextOffset = asText(data), offset+int64(len(data))
		out.notice = fmt.Sprintf("\n[... more bytes follow. Call again with offset %d ...]", out.NextOffset)
		if size > out.NextOffset {
			out.notice = fmt.Sprintf("\n[... %d more bytes. Call again with offset %d ...]", size-out.NextOffset, out.NextOffset)
		}
	default:
		var tail []byte
		tail, _, err = sandbox.ReadAt(ctx, in.Path, size-maxFileBytes/2, maxFileBytes/2)
		out.Content = joinEnds(data[:maxFileBytes/2], tail, size, func(kept int) string {
			out.NextOffset = int64(kept)
			return fmt.Sprintf("Call again with offset %d, or use sandbox_file_search", kept)
		})
	}
	return out, err
}

type writeInput struct {
	pathInput
	Content string `json:"content" min:"0"`
}

func writeFile(ctx context.Context, sandbox *client.Sandbox, in writeInput) (confirmation, error) {
	defer lockFiles(sandbox)()
	err := sandbox.Upload(ctx, in.Path, strings.NewReader(in.Content))
	return confirm("File written: %s (%d bytes)", in.Path, len(in.Content)), err
}

type editInput struct {
	pathInput
	OldText    string `json:"oldText" jsonschema:"The text to find, with its exact spacing"`
	NewText    string `json:"newText" min:"0"`
	ReplaceAll bool   `json:"replaceAll,omitempty"`
}

type edited struct {
	Path         string `json:"path"`
	Replacements int    `json:"replacements"`
}

func editFile(ctx context.Context, sandbox *client.Sandbox, in editInput) (edited, error) {
	defer lockFiles(sandbox)()
	data, _, err := sandbox.ReadAt(ctx, in.Path, 0, maxEditedBytes+1)
	if err != nil {
		return edited{}, err
	}
	data, count, err := replace(data, in.OldText, in.NewText, in.ReplaceAll)
	if err != nil {
		return edited{}, fmt.Errorf("%s is unchanged: %w", in.Path, err)
	}
	return edited{in.Path, count}, sandbox.Upload(ctx, in.Path, bytes.NewReader(data))
}

var toCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace

// replace keeps the line ends of a file in which all are CRLF, however the texts spell them.
func replace(data []byte, from, to string, all bool) (changed []byte, count int, err error) {
	if ends := bytes.Count(data, []byte("\n")); ends > 0 && ends == bytes.Count(data, []byte("\r\n")) {
		from, to = toCRLF(from), toCRLF(to)
	}
	count = bytes.Count(data, []byte(from))
	switch {
	case max(len(data), len(data)+count*(len(to)-len(from))) > maxEditedBytes:
		return nil, 0, fmt.Errorf("an edited file may have %d MiB; use a command such as sed", maxEditedBytes>>20)
	case count == 0:
		return nil, 0, errors.New("it does not hold oldText. Read the file, and copy the text exactly")
	// Count misses occurrences that overlap.
	case !all && bytes.Contains(data[bytes.Index(data, []byte(from))+1:], []byte(from)):
		return nil, 0, fmt.Errorf("it holds oldText %d times. Add the lines around one, or set replaceAll", max(count, 2))
	}
	return bytes.ReplaceAll(data, []byte(from), []byte(to)), count, nil
}
