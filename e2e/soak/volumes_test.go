//go:build soak

package soak

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

const volumeMB = 64

// volume is a client's own, and is mounted in all its sandboxes. No pause, fork or rollback changes what it holds.
type volume struct {
	*client.Volume
	items contents
}

func (a *actor) makeVolume() {
	a.volume = &volume{items: contents{}}
	a.retry("create a volume", func(ctx context.Context) (err error) {
		// A call that got no response may have made it.
		if _, err = a.api.CreateVolume(ctx, rest.NewVolume{Name: a.name, SizeMB: volumeMB}); err == nil ||
			client.Status(err) == http.StatusConflict {
			a.volume.Volume, err = a.api.Volume(ctx, a.name)
		}
		return err
	})
}

func (a *actor) writeToVolume() {
	path, data := a.newItem(inVolume)
	result := a.try("write to a volume", "", func(ctx context.Context) error {
		_, err := a.volume.Write(ctx, strings.TrimPrefix(path, volumeMount), bytes.NewReader(data), 0)
		return err
	})
	a.volume.items[path] = item{digestOf(data), result == acknowledged}
}

// deleteVolume first reads all that was acknowledged, with no sandbox.
func (a *actor) deleteVolume() {
	for path, want := range a.volume.items {
		if !want.acknowledged {
			continue
		}
		var data []byte
		a.retry("read from a volume", func(ctx context.Context) error {
			file, err := a.volume.Read(ctx, strings.TrimPrefix(path, volumeMount))
			if err == nil {
				defer file.Close()
				data, err = io.ReadAll(file)
			}
			return err
		})
		if digestOf(data) != want.digest {
			a.fail("%s of the volume has changed, and has %d bytes", path, len(data))
		}
	}
	a.remove("delete a volume", "", func(ctx context.Context) error { return a.api.DeleteVolume(ctx, a.name) })
}
