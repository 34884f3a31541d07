package build

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cubby/internal/service/command"
)

type Kind string

// The kinds of step, as the API spells them, and their arguments.
const (
	KindRun     Kind = "RUN"     // command, user (optional)
	KindCopy    Kind = "COPY"    // source, destination, owner and octal mode (both optional)
	KindEnv     Kind = "ENV"     // name, value, ...: for later steps and the start command
	KindArg     Kind = "ARG"     // name, value, ...: for later steps only
	KindWorkdir Kind = "WORKDIR" // path
	KindUser    Kind = "USER"    // name
)

var urlLogin = lazyPattern(`://[^/@\s]+@`)

// lazyPattern compiles on first use, since most runs of this binary build nothing.
func lazyPattern(text string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(text) })
}

// Step is one instruction of a recipe.
type Step struct {
	Kind Kind
	Args []string
	// FilesHash names the upload that a COPY takes its files from.
	FilesHash string
	// Force runs this step and all later ones, whatever the cache holds.
	Force bool
	// Keep gives the variables of an ENV to every command of a sandbox as well.
	Keep bool

	// archive takes the place of an upload.
	archive []byte
	title   string
}

// Titled sets the text that stands for a step in logs and progress reports.
func (s Step) Titled(title string) Step {
	s.title = title
	return s
}

// Run is shell text, run as the current user in the current folder.
func Run(text string) Step { return Step{Kind: KindRun, Args: []string{text}} }

func RunAsRoot(text string) Step { return Step{Kind: KindRun, Args: []string{text, "root"}} }

// Env sets variables, given as name, value, ..., for later steps and for sandboxes.
func Env(pairs ...string) Step { return Step{Kind: KindEnv, Args: pairs, Keep: true} }

// Embedded copies a file, or a folder's contents, from files that are embedded
// in the binary. They belong to root, and files get that mode.
func Embedded(files fs.FS, source, destination string, mode fs.FileMode) Step {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	err := fs.WalkDir(files, source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		if err == nil {
			err = writer.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))})
		}
		if err == nil {
			_, err = writer.Write(content)
		}
		return err
	})
	if err != nil {
		panic(err) // The source is not embedded.
	}
	return Step{
		Kind: KindCopy, Args: []string{source, destination, "root", fmt.Sprintf("%o", mode.Perm())},
		FilesHash: fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), archive: archive.Bytes(),
	}
}

// arg returns an argument, or "" if it was left out.
func (s Step) arg(index int) string {
	if index < len(s.Args) {
		return s.Args[index]
	}
	return ""
}

// Check refuses a step that could never run.
func (s Step) Check() error {
	need := func(holds bool, what string) error {
		if holds {
			return nil
		}
		return fmt.Errorf("%s needs %s", s.Kind, what)
	}
	count := len(s.Args)
	switch {
	case slices.ContainsFunc(s.Args, func(arg string) bool { return command.Check(arg) != nil }):
		return need(false, fmt.Sprintf("arguments of at most %d bytes, with no NUL byte", command.MaxBytes))
	case s.Keep && s.Kind != KindEnv:
		return need(false, "no keep, which is for ENV")
	}
	switch s.Kind {
	case KindRun:
		return need(count <= 2 && strings.TrimSpace(s.arg(0)) != "", "a command, and at most a user")
	case KindCopy:
		_, _, badMode := s.mode()
		return cmp.Or(
			need(count <= 4 && s.arg(0) != "" && s.arg(1) != "", "a source and a destination, and at most an owner and a mode"),
			need(badMode == nil, "an octal mode such as 0755"),
			need(IsHash(s.FilesHash), "the filesHash of an upload"))
	case KindEnv, KindArg:
		return need(count > 0 && count%2 == 0, "names, each with a value")
	case KindWorkdir, KindUser:
		return need(count == 1 && s.arg(0) != "", "one argument")
	}
	return fmt.Errorf("%.50q is no kind of step; there are RUN, COPY, ENV, ARG, WORKDIR and USER", s.Kind)
}

// IsHash reports whether text can name an upload.
func IsHash(text string) bool {
	return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
}

// mode returns the permissions that a COPY asks for, if it does.
func (s Step) mode() (mode fs.FileMode, chosen bool, err error) {
	if s.arg(3) == "" {
		return 0, false, nil
	}
	bits, err := strconv.ParseUint(s.arg(3), 8, 12)
	return (&tar.Header{Mode: int64(bits)}).FileInfo().Mode(), true, err
}

// String is one short line for a log. It leaves out the values of variables
// and the logins in URLs, which may be secret.
func (s Step) String() string {
	if s.title != "" {
		return s.title
	}
	shown := s.Args[:min(len(s.Args), 1)]
	switch s.Kind {
	case KindCopy:
		shown = s.Args[:2]
	case KindEnv, KindArg:
		shown = nil
		for pair := range slices.Chunk(s.Args, 2) {
			shown = append(shown, pair[0])
		}
	}
	text := []rune(hideLogins(strings.Join(strings.Fields(strings.Join(shown, " ")), " ")))
	if len(text) > 200 {
		text = append(text[:200], '…')
	}
	return string(s.Kind) + " " + string(text)
}

func hideLogins(text string) string { return urlLogin().ReplaceAllString(text, "://***@") }

// chain returns a cache key for all of its parts, in order.
func chain(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %q", revision, parts)))
}

// Fingerprint differs between any two lists of steps that could give different results.
func Fingerprint(steps ...Step) (key string) {
	for _, step := range steps {
		key = chain(key, step.Kind, step.Args, step.FilesHash, strconv.FormatBool(step.Keep))
	}
	return key
}
