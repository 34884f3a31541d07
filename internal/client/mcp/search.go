package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/util/textcut"
)

const searchTimeout = time.Minute

// skippedDirs are searched only if the search begins in them.
var skippedDirs = []string{".git", "node_modules"}

type searchInput struct {
	target
	Pattern    string `json:"pattern,omitempty" jsonschema:"A regular expression, in Perl's syntax"`
	Path       string `json:"path,omitempty" default:"/home/user" jsonschema:"The directory or file to search"`
	Glob       string `json:"glob,omitempty" jsonschema:"Only files with such a name, as in *.py"`
	IgnoreCase bool   `json:"ignoreCase,omitempty" jsonschema:"Of the pattern or, if there is none, of the glob"`
	Offset     int    `json:"offset,omitempty" jsonschema:"How many matches to skip"`
}

type match struct {
	Path   string `json:"path"`
	Line   int    `json:"line,omitempty"`
	Offset int64  `json:"offset,omitempty" jsonschema:"The byte at which the line begins, for sandbox_file_read"`
	Text   string `json:"text,omitempty"`
}

type matches struct {
	Matches    []match `json:"matches"`
	NextOffset int     `json:"nextOffset,omitempty" jsonschema:"If there are more: the offset at which they begin"`
	Warning    string  `json:"warning,omitempty" jsonschema:"What could not be searched"`
}

func (m matches) text() string {
	var rows []string
	for _, each := range m.Matches {
		if each.Line == 0 {
			rows = append(rows, oneLine(each.Path))
		} else {
			rows = append(rows, fmt.Sprintf("%s:%d (byte %d): %s", oneLine(each.Path), each.Line, each.Offset, each.Text))
		}
	}
	if len(rows) == 0 {
		rows = append(rows, "No matches.")
	}
	if m.NextOffset > 0 {
		rows = append(rows, fmt.Sprintf("[... more matches. Call again with offset %d, or narrow the search ...]", m.NextOffset))
	}
	if m.Warning != "" {
		rows = append(rows, "Warning: "+m.Warning)
	}
	return strings.Join(rows, "\n")
}

// command prints, for each match, the path and a NUL, then "line:offset:text" or nothing, and a line end.
func (in searchInput) command(root string) client.Command {
	if in.Pattern == "" {
		argv := []string{"find", "-H", root}
		for _, name := range skippedDirs {
			argv = append(argv, "-name", name, "!", "-samefile", root, "-prune", "-o")
		}
		test := "-name"
		if in.IgnoreCase {
			test = "-iname"
		}
		return client.Argv(append(argv, test, in.Glob, "-printf", `%p\0\n`)...)
	}
	// The prefix lets $ match before a carriage return.
	argv := []string{"grep", "-rIHnbZP", "--include=" + cmp.Or(in.Glob, "*"), "-e", "(*ANYCRLF)(?m)" + in.Pattern}
	if in.IgnoreCase {
		argv = append(argv, "-i")
	}
	for _, name := range skippedDirs {
		if name != path.Base(root) {
			argv = append(argv, "--exclude-dir="+name)
		}
	}
	return client.Argv(append(argv, root)...)
}

func search(ctx context.Context, sandbox *client.Sandbox, in searchInput) (matches, error) {
	out := matches{Matches: []match{}}
	in.Glob = strings.TrimPrefix(in.Glob, "**/")
	if strings.Contains(in.Glob, "/") {
		return out, errors.New("glob matches a file's name alone: give its directory as path")
	}
	if in.Pattern == "" && in.Glob == "" {
		return out, errors.New("give a pattern, a glob or both")
	}
	root, err := sandbox.Stat(ctx, in.Path)
	if err != nil {
		return out, err
	}

	// This pattern only chooses the part of a long line to show, so it may be nil.
	pattern, _ := regexp.Compile("(?i)" + in.Pattern)
	var left matchBudget
	var seen int
	var begun []byte // Of a path that has a line end in it.
	stdout := &lines{each: func(line []byte, _ int64) error {
		name, rest, whole := bytes.Cut(line, []byte{0})
		if !whole {
			begun = append(append(begun, line...), '\n')
			begun = begun[:min(len(begun), maxScannedBytes)]
			return nil
		}
		found := match{Path: asText(begun, name)}
		begun = nil
		seen++
		if seen <= in.Offset {
			return nil
		}
		if fields := bytes.SplitN(rest, []byte(":"), 3); len(fields) == 3 {
			found.Line, _ = strconv.Atoi(string(fields[0]))
			found.Offset, _ = strconv.ParseInt(string(fields[1]), 10, 64)
			found.Text = excerpt(fields[2], pattern)
		}
		if err := left.take(len(found.Path) + len(found.Text)); err != nil {
			return err
		}
		out.Matches = append(out.Matches, found)
		return nil
	}}
	stderr := &textcut.HeadTail{Limit: 4 * maxLineBytes}
	options := client.ExecOptions{Stdout: stdout, Stderr: stderr, Timeout: searchTimeout}
	exit, err := sandbox.Exec(ctx, in.command(root.GetPath()), options)
	out.Warning = strings.TrimSpace(bufferText(stderr, nil))
	switch {
	case errors.Is(err, errFull):
		out.NextOffset = seen - 1
	case err != nil:
		return out, err
	case exit.Signaled:
		out.Warning = "the search was not finished: " + exit.Reason
	// grep has the same exit code for a bad pattern and for an unreadable file.
	case exit.Code > 1 && seen == 0 && !strings.Contains(out.Warning, root.GetPath()):
		return out, errors.New(cmp.Or(out.Warning, exit.Reason))
	}
	return out, nil
}
