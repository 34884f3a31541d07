package remote

import "context"

// Verify reads and checks every piece that the bucket has under a name. found is false if there are no such files.
func (s *Store) Verify(ctx context.Context, name string) (found bool, err error) {
	objects, err := s.newestObjects(ctx, name)
	for i := 0; err == nil && i < len(objects); i++ {
		var contents manifest
		if contents, err = manifestOf(objects[i]); err == nil {
			err = blameBucket(objects[i], s.downloadPieces(ctx, objects[i].ID, contents, discardWriter{}))
		}
	}
	return len(objects) > 0, err
}

type discardWriter struct{}

func (discardWriter) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }
