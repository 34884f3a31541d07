package blob

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFolder(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	folder, err := OpenFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	checkBlobsAreWholeOrAbsent(t, folder)
	if err := folder.Put(ctx, "../outside", strings.NewReader("")); err == nil {
		t.Error("a key led out of the folder")
	}
	if drafts, err := os.ReadDir(filepath.Join(dir, tempDir)); err != nil || len(drafts) > 0 {
		t.Errorf("the drafts are %v, %v", drafts, err)
	}
}
