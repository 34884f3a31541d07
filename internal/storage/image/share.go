package image

import (
	"os"
	"path/filepath"
)

// Share hard-links the immutable files of one folder, such as a store's,
// into another. Errors are ignored: a missing file is only made again.
func Share(from, to string) {
	entries, _ := os.ReadDir(from)
	_ = os.MkdirAll(to, 0o700)
	for _, entry := range entries {
		_ = os.Link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
	}
}
