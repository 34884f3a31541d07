package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"

	"cubby/internal/storage/image/tree"
)

// savedImage is one entry of the manifest.json in an archive of images.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

// AddSaved is AddOCI for the uncompressed archive at path, as "docker save"
// writes it. Tag chooses among several images, and may be empty for one.
//
// It does not use tarball.Image, which compresses every layer to learn its size
// and reads the archive from its start for each.
func (b *Builder) AddSaved(ctx context.Context, path, tag string, progress func(line string)) (Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	saved := tree.New(tree.Dir(0o755))
	var manifest []savedImage
	if err = saved.AddUpper(ctx, file); err == nil {
		err = readJSON(saved, "manifest.json", &manifest)
	}
	if err != nil {
		return Image{}, fmt.Errorf("this is not an archive as `docker save` writes it: %w", err)
	}
	chosen, err := chooseSaved(manifest, tag)
	if err != nil {
		return Image{}, err
	}
	var config v1.ConfigFile
	if err := readJSON(saved, chosen.Config, &config); err != nil {
		return Image{}, err
	}
	if err := cmp.Or(checkLayerCount(len(chosen.Layers)), checkPlatform(&config)); err != nil {
		return Image{}, err
	}
	if err := b.openSpool(); err != nil {
		return Image{}, err
	}
	for i, member := range chosen.Layers {
		progress(fmt.Sprintf("Reading layer %d of %d", i+1, len(chosen.Layers)))
		if err := b.addSavedLayer(ctx, saved.Find(member)); err != nil {
			return Image{}, fmt.Errorf("layer %d of %d: %w", i+1, len(chosen.Layers), err)
		}
	}
	return defaultsOf(config.Config), nil
}

func chooseSaved(manifest []savedImage, tag string) (savedImage, error) {
	var tags []string
	for _, each := range manifest {
		tagged := slices.ContainsFunc(each.RepoTags, func(its string) bool { return sameTag(its, tag) })
		if tagged || tag == "" && len(manifest) == 1 {
			return each, nil
		}
		tags = append(tags, each.RepoTags...)
	}
	return savedImage{}, fmt.Errorf("choose one of the archive's %d images by its tag: %.500s",
		len(manifest), strings.Join(tags, ", "))
}

func sameTag(a, b string) bool {
	first, firstErr := name.NewTag(a)
	second, secondErr := name.NewTag(b)
	return firstErr == nil && secondErr == nil && first.Name() == second.Name()
}

func (b *Builder) addSavedLayer(ctx context.Context, member *tree.Node) error {
	if !member.IsRegular() {
		return errors.New("the archive lacks it")
	}
	layer, err := partial.CompressedToLayer(savedLayer{member: member})
	if err != nil {
		return err
	}
	return b.addLayer(ctx, layer)
}

// savedLayer implements just enough of a layer for the library to detect and undo its compression.
type savedLayer struct {
	partial.CompressedLayer
	member *tree.Node
}

func (l savedLayer) Compressed() (io.ReadCloser, error) { return io.NopCloser(l.member.Reader()), nil }

func readJSON(saved *tree.Tree, member string, into any) error {
	node := saved.Find(member)
	if !node.IsRegular() || node.Size() > maxConfigBytes {
		return fmt.Errorf("it has no %.100q of at most %d MiB", member, maxConfigBytes>>20)
	}
	return json.NewDecoder(node.Reader()).Decode(into)
}
