package image

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

const (
	maxLayers      = 1024
	maxConfigBytes = 16 << 20
)

var hostPlatform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// Registry says how to reach a registry. The zero value pulls anonymously,
// over the host's own network.
type Registry struct {
	Auth      authn.Authenticator
	Transport http.RoundTripper
}

// Find looks up a reference such as "python:3.13" for the host's platform.
// The layers are fetched, under ctx, only when AddOCI reads them.
func (r Registry) Find(ctx context.Context, reference string) (v1.Image, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("%q is not an image name such as python:3.13: %w", reference, err)
	}
	options := []remote.Option{remote.WithContext(ctx), remote.WithPlatform(hostPlatform)}
	if r.Auth != nil {
		options = append(options, remote.WithAuth(r.Auth))
	}
	if r.Transport != nil {
		options = append(options, remote.WithTransport(r.Transport))
	}
	source, err := remote.Image(parsed, options...)
	if err != nil {
		return nil, fmt.Errorf("pull %s: %w", reference, err)
	}
	return source, nil
}

// AddOCI applies an OCI image's layers, and returns that image's variables,
// user and working folder. Digest is left empty: Commit returns it.
func (b *Builder) AddOCI(ctx context.Context, source v1.Image, progress func(line string)) (Image, error) {
	config, err := readConfig(source)
	if err != nil {
		return Image{}, err
	}
	layers, err := source.Layers()
	if err != nil {
		return Image{}, fmt.Errorf("list the image's layers: %w", err)
	}
	if err := b.openSpool(); err != nil {
		return Image{}, err
	}
	for i, layer := range layers {
		size, err := layer.Size()
		if err == nil {
			progress(fmt.Sprintf("Fetching layer %d of %d (%s)", i+1, len(layers), humanize.Bytes(uint64(size))))
			err = b.addLayer(ctx, layer)
		}
		if err != nil {
			return Image{}, fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	return defaultsOf(config), nil
}

func defaultsOf(config v1.Config) Image {
	img := Image{Env: map[string]string{}, User: config.User, Workdir: config.WorkingDir}
	for _, variable := range config.Env {
		if key, value, ok := strings.Cut(variable, "="); ok && key != "" {
			img.Env[key] = value
		}
	}
	return img
}

// readConfig also refuses an image that cannot run here, before any layer is fetched.
func readConfig(source v1.Image) (v1.Config, error) {
	manifest, err := source.Manifest()
	if err != nil {
		return v1.Config{}, fmt.Errorf("read the image's manifest: %w", err)
	}
	if err := checkLayerCount(len(manifest.Layers)); err != nil {
		return v1.Config{}, err
	}
	if size := manifest.Config.Size; size < 0 || size > maxConfigBytes {
		return v1.Config{}, fmt.Errorf("the image's configuration has %d bytes; the limit is %d MiB", size, maxConfigBytes>>20)
	}
	file, err := source.ConfigFile()
	if err != nil {
		return v1.Config{}, fmt.Errorf("read the image's configuration: %w", err)
	}
	return file.Config, checkPlatform(file)
}

func checkLayerCount(count int) error {
	if count > maxLayers {
		return fmt.Errorf("the image has %d layers; the limit is %d", count, maxLayers)
	}
	return nil
}

func checkPlatform(file *v1.ConfigFile) error {
	if platform := file.Platform(); platform != nil && !platform.Satisfies(hostPlatform) {
		return fmt.Errorf("the image is for %s; use one built for %s", platform, hostPlatform)
	}
	return nil
}

func (b *Builder) addLayer(ctx context.Context, layer v1.Layer) error {
	archive, err := layer.Uncompressed()
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	return b.Files.AddOCILayer(ctx, archive, b.spool)
}
