package dockerfile

import (
	"archive/tar"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
)

// Context is the directory that COPY takes its files from. No link leads out of it.
type Context struct {
	root    *os.Root
	ignored *patternmatcher.PatternMatcher
}

// OpenContext reads the ignore file of the Dockerfile at that path or, failing that, the directory's .dockerignore.
func OpenContext(dir, dockerfile string) (*Context, error) {
	ignored, err := readIgnored(dockerfile + ".dockerignore")
	if errors.Is(err, fs.ErrNotExist) {
		ignored, err = readIgnored(filepath.Join(dir, ".dockerignore"))
	}
	if errors.Is(err, fs.ErrNotExist) {
		ignored, err = patternmatcher.New(nil)
	}
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	root, err := os.OpenRoot(dir)
	return &Context{root: root, ignored: ignored}, err
}

func readIgnored(name string) (*patternmatcher.PatternMatcher, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	patterns, err := ignorefile.ReadAll(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return patternmatcher.New(patterns)
}

func (c *Context) Close() error { return c.root.Close() }

// Bundle is the files of one COPY, named as they will be in its destination.
type Bundle struct {
	// Source is the step's first argument, and Hash its filesHash.
	Source, Hash string

	files   fs.FS
	members []member
}

type member struct {
	path   string
	header *tar.Header
}

// Pack finds what sources name: files, the contents of directories, and patterns for either.
func (c *Context) Pack(sources []string) (*Bundle, error) {
	b := &Bundle{Source: ".", files: c.root.FS()}
	var matches []string
	for _, source := range sources {
		pattern := cmp.Or(path.Clean("/" + source)[1:], ".")
		if strings.HasPrefix(path.Clean(source)+"/", "../") {
			return nil, fmt.Errorf("%s lies outside %s; choose a wider directory with --context", source, c.root.Name())
		}
		found, err := fs.Glob(b.files, pattern)
		if _, literalErr := c.root.Lstat(pattern); literalErr == nil {
			found, err = []string{pattern}, nil
		}
		before := len(b.members)
		for i := 0; err == nil && i < len(found); i++ {
			err = c.gather(b, found[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
		// As in Docker, a pattern may match nothing if there are other sources.
		if len(b.members) == before && (len(sources) == 1 || !strings.ContainsAny(pattern, "*?[")) {
			return nil, fmt.Errorf("%s is not in %s, or .dockerignore leaves it out", source, c.root.Name())
		}
		matches = append(matches, found...)
	}
	if len(b.members) == 1 && len(matches) == 1 && b.members[0].path == matches[0] {
		b.Source = b.members[0].header.Name
	}
	var err error
	b.Hash, err = b.write(io.Discard)
	return b, err
}

// gather adds a file, or a directory's contents. It follows a link at start, and none beneath.
func (c *Context) gather(b *Bundle, start string) error {
	return fs.WalkDir(b.files, start, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		ignored, err := c.ignored.MatchesOrParentMatches(name)
		ignored = ignored && name != "."
		switch {
		case ignored && entry.IsDir() && !c.ignored.Exclusions():
			return fs.SkipDir
		case err != nil || ignored || entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0:
			return err
		}
		about, err := entry.Info()
		var target string
		if err == nil && entry.Type() == fs.ModeSymlink {
			target, err = c.root.Readlink(name)
		}
		if err != nil {
			return err
		}
		header, err := tar.FileInfoHeader(about, target)
		if err != nil {
			return err
		}
		header.Uid, header.Gid, header.Uname, header.Gname = 0, 0, "", ""
		header.Name = strings.TrimPrefix(name, start+"/")
		switch {
		case name == start && entry.IsDir():
			header.Name = "."
		case name == start:
			header.Name = path.Base(name)
		}
		b.members = append(b.members, member{name, header})
		return nil
	})
}

// Write writes the files as a tar. It fails if they have changed since Pack.
func (b *Bundle) Write(w io.Writer) error {
	hash, err := b.write(w)
	if err == nil && hash != b.Hash {
		return errors.New("files changed while they were being sent; build again")
	}
	return err
}

// write also returns a hash of the files, which leaves out their times.
func (b *Bundle) write(w io.Writer) (string, error) {
	hash, archive := sha256.New(), tar.NewWriter(w)
	for _, each := range b.members {
		header := each.header
		fmt.Fprintf(hash, "%q %c %o %d %q\n", header.Name, header.Typeflag, header.Mode, header.Size, header.Linkname)
		if err := archive.WriteHeader(header); err != nil {
			return "", err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		file, err := b.files.Open(each.path)
		if err != nil {
			return "", err
		}
		_, err = io.CopyN(io.MultiWriter(archive, hash), file, header.Size)
		if err := errors.Join(err, file.Close()); err != nil {
			return "", fmt.Errorf("%s: %w", each.path, err)
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), archive.Close()
}
