// Package blob stores bytes that are written once, under keys that look like paths.
package blob

import (
	"context"
	"io"
)

// Store is a place for blobs. Keys are made by the server, never by users, and
// no key is a folder of another.
type Store interface {
	// Put stores all of content or nothing, in place of any blob with that key.
	// The blob survives a power cut once Put returns.
	Put(ctx context.Context, key string, content io.Reader) error
	// Open returns an error that is fs.ErrNotExist for an unknown key.
	Open(ctx context.Context, key string) (io.ReadSeekCloser, error)
	// RemoveAll removes every blob whose key starts with folder and a slash.
	RemoveAll(ctx context.Context, folder string) error
}
