// Package base makes the image of the "base" template, and gives any root file
// system the user and folders that clients assume.
package base

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"cubby/internal/storage/image"
)

// revision must grow with each change to this package's code that alters an
// image. Changes under files/ are noticed without it.
const revision = 1

//go:embed files
var recipeFiles embed.FS

type Options struct {
	// Project owns the cache entry.
	Project string
	// OCIImage names an image to start from in place of Debian. It is pulled
	// once, with the host's Docker credentials if there are any.
	OCIImage string
}

// Key is the cache key of the image that Build returns.
func (o Options) Key() string { return fmt.Sprintf("base %s %q", Version(), o.OCIImage) }

// Build returns the base image, making it unless the store has it already.
// Only then is progress called, with a few lines for a person to read.
func Build(ctx context.Context, store *image.Store, opts Options, progress func(line string)) (image.Image, error) {
	key := opts.Key()
	if img, ok := store.Lookup(opts.Project, key); ok {
		return img, nil
	}
	builder := store.New()
	defer builder.Close()

	var img image.Image
	var err error
	if opts.OCIImage == "" {
		img, err = addDebian(ctx, store, builder, progress)
	} else {
		img, err = addOCI(ctx, builder, opts.OCIImage, progress)
	}
	if err != nil {
		return image.Image{}, err
	}
	if img, err = Provision(builder.Files, img); err != nil {
		return image.Image{}, err
	}
	progress("Writing the image")
	if img.Digest, err = builder.Commit(ctx); err != nil {
		return image.Image{}, err
	}
	return img, store.Remember(opts.Project, key, img)
}

// Version changes whenever Build or Provision would give another result for
// the same input. It belongs in the key of whatever is cached from them.
func Version() string {
	hash := sha256.New()
	hash.Write(fmt.Appendf(nil, "%d %s", revision, runtime.GOARCH))
	files, _ := fs.ReadDir(recipeFiles, "files") // embedded, so it cannot fail
	for _, file := range files {
		hash.Write(fmt.Appendf(nil, "%q %q", file.Name(), recipeFile(file.Name())))
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}

func recipeFile(name string) []byte {
	content, err := recipeFiles.ReadFile("files/" + name)
	if err != nil {
		panic(err)
	}
	return content
}

func addDebian(ctx context.Context, store *image.Store, builder *image.Builder, progress func(string)) (image.Image, error) {
	files := map[string][]byte{"dpkg.cfg": recipeFile("dpkg.cfg"), "customize.sh": recipeFile("customize.sh")}
	err := withApt(ctx, store, files, func(work string, common []string) error {
		args := append([]string{
			"--variant=apt", "--format=tar",
			"--dpkgopt=" + filepath.Join(work, "dpkg.cfg"),
			"--include=" + strings.Join(strings.Fields(string(recipeFile("packages"))), ","),
			`--customize-hook=chroot "$1" sh <customize.sh`,
		}, common...)
		progress("Making a Debian 13 image; this takes a few minutes, once")
		return runMmdebstrap(ctx, work, args, func(archive io.Reader) error { return builder.AddTar(ctx, archive) }, progress)
	})
	if err != nil {
		return image.Image{}, err
	}

	e := &editor{files: builder.Files}
	e.files.Remove(leftoverAptSettings)
	e.files.Remove("/root/.profile")
	e.write("/root/.bashrc", 0o644, recipeFile("bashrc"))
	e.write("/etc/pip.conf", 0o644, recipeFile("pip.conf"))
	e.write("/etc/sudoers.d/quick", 0o440, recipeFile("sudoers-quick"))
	// Without SHELL, bash reads the list of accounts each time it starts.
	return image.Image{Env: map[string]string{"SHELL": "/bin/bash"}}, e.err
}

func addOCI(ctx context.Context, builder *image.Builder, reference string, progress func(string)) (image.Image, error) {
	progress("Pulling " + reference)
	var registry image.Registry
	// Find explains a reference that does not parse.
	if parsed, err := name.ParseReference(reference); err == nil {
		if registry.Auth, err = authn.Resolve(ctx, authn.DefaultKeychain, parsed.Context()); err != nil {
			return image.Image{}, fmt.Errorf("read this host's Docker credentials: %w", err)
		}
	}
	source, err := registry.Find(ctx, reference)
	if err != nil {
		return image.Image{}, err
	}
	img, err := builder.AddOCI(ctx, source, progress)
	if err != nil {
		return image.Image{}, fmt.Errorf("pull %s: %w", reference, err)
	}
	return img, nil
}
