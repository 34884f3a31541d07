package base

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"cubby/internal/storage/image"
)

var (
	//go:embed kernel/pack.sh
	packScript []byte
	//go:embed kernel/init
	initScript []byte
	//go:embed kernel/modprobe
	modprobeScript []byte
)

// The kernel belongs to the host, and so to no project.
const noProject = ""

func kernelKey() string {
	return fmt.Sprintf("kernel %s %.8x", suite, sha256.Sum256(fmt.Append(nil, packScript, initScript, modprobeScript)))
}

// LookupKernel returns the digest that Kernel returned, if the store still has that image.
func LookupKernel(store *image.Store) (string, bool) {
	img, ok := store.Lookup(noProject, kernelKey())
	return img.Digest, ok
}

// Kernel returns the digest of an image that holds Debian's cloud kernel, its
// modules and a ramdisk, laid out as package vmlayout describes. It is fetched once, with
// apt's check of Debian's signature.
func Kernel(ctx context.Context, store *image.Store) (digest string, err error) {
	if digest, ok := LookupKernel(store); ok {
		return digest, nil
	}
	builder := store.New()
	defer builder.Close()
	files := map[string][]byte{"pack.sh": packScript, "init": initScript, "modprobe": modprobeScript}
	err = withApt(ctx, store, files, func(work string, common []string) error {
		args := append([]string{
			"--variant=extract", "--format=null", "--include=linux-image-cloud-amd64,busybox-static",
			`--extract-hook=sh pack.sh "$1"`,
		}, common...)
		if err := runMmdebstrap(ctx, work, args, func(io.Reader) error { return nil }, func(string) {}); err != nil {
			return err
		}
		kit, err := os.Open(filepath.Join(work, "kit.tar"))
		if err != nil {
			return err
		}
		return errors.Join(builder.AddTar(ctx, kit), kit.Close())
	})
	if err == nil {
		digest, err = builder.Commit(ctx)
	}
	if err != nil {
		return "", err
	}
	return digest, store.Remember(noProject, kernelKey(), image.Image{Digest: digest})
}
