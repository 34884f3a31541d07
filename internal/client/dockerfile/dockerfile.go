// Package dockerfile turns a Dockerfile into the steps of a template's build,
// and packs the files that its COPY instructions name.
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"cubby/internal/proto/rest"
)

// maxBytes is far above any Dockerfile, and stops a wrong file early.
const maxBytes = 1 << 20

// File is what a Dockerfile asks for.
type File struct {
	From  string
	Steps []Step
	// StartCmd comes from ENTRYPOINT and CMD, and ReadyCmd from HEALTHCHECK.
	StartCmd, ReadyCmd string
	// Notes describe the instructions that have no effect on a template.
	Notes []string
}

// Step is a build step of the API. A COPY step lacks its source and its hash until its Sources are packed.
type Step struct {
	rest.BuildStep
	Sources []string
	// Line is 0 for a step that the file only implies.
	Line int
}

// readText undoes what editors add: a byte-order mark, with the encoding that it names, and CRLF.
func readText(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxBytes+1))
	if len(text) > maxBytes {
		return "", fmt.Errorf("it is over the limit of %d bytes", maxBytes)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), err
}

// Parse reads a Dockerfile. arguments holds the values for its ARG instructions.
func Parse(r io.Reader, arguments map[string]string) (File, error) {
	text, err := readText(r)
	if err != nil {
		return File{}, err
	}
	if at := strings.IndexFunc(text, isNotText); at >= 0 {
		return File{}, fmt.Errorf("line %d: this is not UTF-8 text; save the file as UTF-8", strings.Count(text[:at], "\n")+1)
	}
	parsed, err := parser.Parse(strings.NewReader(text))
	located, ok := errors.AsType[*parser.LocationError](err)
	if ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
		return File{}, fmt.Errorf("line %d: %w", max(located.Locations[0][0].Start.Line, 1), err)
	} else if err != nil {
		return File{}, err
	}
	t := &translator{
		arguments: arguments, unused: maps.Clone(arguments),
		variables: variables{lexer: shell.NewLex(parsed.EscapeToken), known: map[string]string{}, deferred: map[string]bool{}},
		fromEnv:   map[string]bool{},
	}
	for _, node := range parsed.AST.Children {
		t.line = node.StartLine
		if err := t.translate(node); err != nil {
			return File{}, fmt.Errorf("line %d: %w", t.line, err)
		}
	}
	return t.finish()
}

// isNotText matches what JSON or a shell could not carry.
func isNotText(r rune) bool { return r == 0 || r == '\uFFFD' }

// translator holds what the instructions so far have set.
type translator struct {
	File
	variables
	line              int
	arguments, unused map[string]string
	// global holds the arguments from before FROM, and fromEnv the names that no later ARG may change.
	global  map[string]string
	fromEnv map[string]bool

	shell               []string
	entrypoint, command invocation
}

func (t *translator) add(kind string, args ...string) *Step {
	t.Steps = append(t.Steps, Step{BuildStep: rest.BuildStep{Type: kind, Args: args}, Line: t.line})
	return &t.Steps[len(t.Steps)-1]
}

func (t *translator) note(text string) {
	t.Notes = append(t.Notes, fmt.Sprintf("line %d: %s", t.line, text))
}

func (t *translator) finish() (File, error) {
	if t.From == "" {
		return File{}, errors.New("it has no FROM")
	}
	if len(t.unused) > 0 {
		return File{}, fmt.Errorf("it has no ARG for %s", strings.Join(slices.Sorted(maps.Keys(t.unused)), ", "))
	}
	// Sandboxes get the usual user and directory, unless the file chose its own.
	t.line = 0
	for _, usual := range [][2]string{{"USER", "user"}, {"WORKDIR", "~"}} {
		if !slices.ContainsFunc(t.Steps, func(step Step) bool { return step.Type == usual[0] && step.Line > 0 }) {
			t.add(usual[0], usual[1])
		}
	}
	// As in Docker, CMD gives arguments to an ENTRYPOINT that is a list, and is dropped after one that is text.
	t.StartCmd = cmp.Or(t.entrypoint.text, t.command.text)
	if len(t.entrypoint.argv) > 0 {
		t.StartCmd = quote(slices.Concat(t.entrypoint.argv, t.command.words()))
	}
	return t.File, nil
}
