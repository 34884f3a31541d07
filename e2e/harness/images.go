package harness

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// guestKernel is cached as if it were a template.
const guestKernel = "the kernel of microVMs"

// cached holds the built-in templates that this process has seen in the image cache.
var cached = struct {
	sync.Mutex
	templates map[string]bool
}{templates: map[string]bool{}}

// SeedImages links into a data directory the images of base and of any other
// built-in templates named, so that a server on it builds nothing. Start does
// this itself; it is for tests in which something else starts the server.
func SeedImages(t testing.TB, dataDir string, templates ...string) {
	t.Helper()
	cache := imageCache(t)
	cached.Lock()
	defer cached.Unlock()
	for _, name := range append([]string{"base"}, templates...) {
		if !cached.templates[name] {
			Must(t, withFileLock(cache+".lock", func() error { return fillCache(t, Binary(t), cache, name) }))
			cached.templates[name] = true
		}
	}
	Must(t, linkImages(cache, filepath.Join(dataDir, "images")))
}

func imageCache(t testing.TB) string {
	if dir := os.Getenv("CUBBY_TEST_IMAGES"); dir != "" {
		return filepath.Clean(dir)
	}
	return filepath.Join(userCache(t), "test-images")
}

func userCache(t testing.TB) string {
	dir, err := os.UserCacheDir()
	Must(t, err)
	return filepath.Join(dir, "cubby")
}

// fillCache has a real server decide whether the cache is up to
// date, and keeps whatever that server had to build.
func fillCache(t testing.TB, binary, cache, template string) error {
	s := newServer(t, Options{Binary: binary, Flags: []string{"--pool-size", "0"}})
	defer s.close()
	if template == guestKernel {
		s.Options.Runtime, template = "microvm", "base"
	}
	images := filepath.Join(s.DataDir, "images")
	if err := linkImages(cache, images); err != nil {
		return err
	}
	if err := s.launch(); err != nil {
		return err
	}
	if template != "base" {
		if err := runQuietly(s.Command(binary, "template", "prepare", template)); err != nil {
			return err
		}
	}
	return linkImages(images, cache)
}

// linkImages adds to one image folder the finished files that only the other has.
func linkImages(from, to string) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	files, err := os.ReadDir(from)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		// A .checked file records that an image was verified, and linking the image invalidates it.
		if !file.Type().IsRegular() || strings.HasPrefix(file.Name(), ".") || filepath.Ext(file.Name()) == ".checked" {
			continue
		}
		source, target := filepath.Join(from, file.Name()), filepath.Join(to, file.Name())
		err := os.Link(source, target)
		if errors.Is(err, unix.EXDEV) {
			err = copyFile(source, target)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// copyFile creates target atomically.
func copyFile(source, target string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.CreateTemp(filepath.Dir(target), ".copy-")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	_, err = io.Copy(out, in)
	if err := errors.Join(err, out.Chmod(0o444), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), target)
}
