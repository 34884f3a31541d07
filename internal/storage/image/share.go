package image

import (
	"os"
	"path/filepath"
)

// Share gives one folder of files that never change, such as a store's, those of
// another, by hard links. What it misses is only made again.
func Share(from, to string) {
	entries, _ := os.ReadDir(from)
	_ = os.MkdirAll(to, 0o700)
	for _, entry := range entries {
		_ = os.Link(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()))
	}
}
