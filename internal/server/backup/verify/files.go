package verify

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/artifact"
	"cubby/internal/util/durable/checksum"
)

// parts are the files that a machine is made from.
type parts struct {
	image, binary string
	snapshot      model.Snapshot
	// inBucket says that a cluster's bucket must have them.
	inBucket bool
}

func partsOf(spec model.MachineSpec) parts {
	return parts{image: spec.Image, binary: spec.Snapshot.Binary, snapshot: spec.Snapshot, inBucket: true}
}

func (r *run) parts(ctx context.Context, named parts) []outcome {
	images, snapshots := r.Images, r.Snapshots
	defer snapshots.Pin(named.image, named.binary)()
	r.images[named.image] = true
	return []outcome{
		r.onDisk(named.snapshot.ID, snapshots.Path(named.snapshot.ID), func() outcome { return r.snapshot(ctx, named.snapshot) }),
		r.onDisk(named.image, images.Path(named.image), func() outcome {
			return classifyFileError(images.Verify(ctx, named.image))
		}),
		r.onDisk(named.binary, snapshots.BinaryPath(named.binary), func() outcome {
			return classifyFileError(snapshots.VerifyBinary(ctx, named.binary))
		}),
		r.inBucket(ctx, "its snapshot", named.snapshot.ID, named.inBucket),
		r.inBucket(ctx, "its root image", named.image, named.inBucket),
		r.inBucket(ctx, "its build of Cubby", named.binary, named.inBucket),
	}
}

func classifyFileError(err error) outcome { return classify(err, artifact.IsDamage(err)) }

func (r *run) snapshot(ctx context.Context, snapshot model.Snapshot) outcome {
	summed, err := r.Artifacts.VerifySnapshot(ctx, snapshot)
	if err == nil && !summed {
		return outcome{
			status: rest.FindingStatusUnsummed,
			detail: "an earlier release saved it without checksums, so only its sizes were compared",
		}
	}
	return classifyFileError(err)
}

// onDisk checks this host's copy. In a cluster that is a cache, which may be missing.
func (r *run) onDisk(name, path string, check func() outcome) outcome {
	return r.once(name, "disk", func() outcome {
		found := check()
		if _, absent := os.Stat(path); absent != nil && r.Cluster != nil {
			return outcome{}
		}
		return found.onDisk()
	})
}

func (r *run) inBucket(ctx context.Context, what, name string, required bool) outcome {
	if r.Cluster == nil || !r.shared || !required {
		return outcome{}
	}
	return r.once(name, "bucket", func() outcome {
		found, err := r.Remote.Verify(ctx, name)
		if err == nil && !found {
			return classify(fmt.Errorf("the bucket lacks %s", what), true)
		}
		return classifyFileError(err)
	})
}

func (r *run) once(name, place string, check func() outcome) outcome {
	key := place + " " + name
	if _, done := r.outcomes[key]; !done && name != "" {
		r.outcomes[key] = check()
	}
	return r.outcomes[key]
}

// caches checks the files that no record names, and that can be made again.
func (r *run) caches(ctx context.Context) error {
	noteCache := func(name string, found outcome) {
		if found.status == rest.FindingStatusDamaged {
			found.detail += "; it is made again when it is needed"
		}
		r.note(rest.Finding{Kind: rest.FindingKindCache, Name: name}, found.onDisk())
	}
	memoryErr := r.Warmer.Verify(ctx, r.sources, func(name string, source *model.Source, err error) {
		if source != nil {
			name = "memory of " + cmp.Or(source.Alias, source.TemplateID)
		}
		noteCache(name, classifyFileError(err))
	})
	imagesErr := r.Images.VerifyUnnamed(ctx, r.images, func(file string, err error) {
		noteCache(file, classify(err, checksum.IsDamage(err)))
	})
	if err := cmp.Or(memoryErr, imagesErr); err != nil {
		noteCache("all", classify(err, false))
	}
	return nil
}
