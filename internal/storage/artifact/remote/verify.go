package remote

import "context"

// Verify reads every piece that the bucket has under a name, and says whether it has any.
func (d *Store) Verify(ctx context.Context, name string) (found bool, err error) {
	objects, err := d.newestObjects(ctx, name)
	for i := 0; err == nil && i < len(objects); i++ {
		var contents manifest
		if contents, err = manifestOf(objects[i]); err == nil {
			err = blameBucket(objects[i], d.downloadPieces(ctx, objects[i].ID, contents, nowhere{}))
		}
	}
	return len(objects) > 0, err
}

type nowhere struct{}

func (nowhere) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }
