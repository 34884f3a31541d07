package erofs_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

func TestGrowingImageFollowsItsTree(t *testing.T) {
	path := filepath.Join(t.TempDir(), "image")
	rapid.Check(t, func(r *rapid.T) {
		file, err := os.Create(path)
		imagetest.Must(t, err)
		defer file.Close()
		files, growing := tree.New(tree.Dir(0o755)), erofs.NewGrowing(file)
		name := rapid.StringMatching(`[ab](/[ab]){0,2}`)
		r.Repeat(map[string]func(*rapid.T){
			// A name beneath a file is refused, which changes nothing.
			"write": func(r *rapid.T) {
				content := bytes.Repeat([]byte(rapid.StringMatching(`[a-z]`).Draw(r, "letter")),
					rapid.SampledFrom([]int{0, 1, 4096, 4097}).Draw(r, "size"))
				_ = files.Put(name.Draw(r, "name"), tree.File(0o644, content))
			},
			"fill": func(r *rapid.T) {
				dir := name.Draw(r, "name")
				for i := range 300 {
					_ = files.Put(fmt.Sprintf("%s/link-%d", dir, i), symlink("a"))
				}
			},
			"remove": func(r *rapid.T) { files.Remove(name.Draw(r, "name")) },
			"update": func(r *rapid.T) {
				imagetest.Must(t, growing.Update(t.Context(), files))
				read, err := erofs.Read(file)
				imagetest.Must(t, err)
				if imagetest.List(t, read) != imagetest.List(t, files) {
					r.Fatal("the image differs from its tree")
				}
			},
		})
	})
}

func TestGrowingImageWritesContentOnce(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "image"))
	imagetest.Must(t, err)
	defer file.Close()
	files, growing := tree.New(tree.Dir(0o755)), erofs.NewGrowing(file)
	imagetest.Must(t, files.Put("large", tree.File(0o644, make([]byte, 1<<20))))
	for i := range 10 {
		imagetest.Must(t, files.Put(fmt.Sprint(i), tree.File(0o644, []byte("x"))))
		imagetest.Must(t, growing.Update(t.Context(), files))
	}
	if about, _ := file.Stat(); about.Size() > 1<<20+10*3*4096 {
		t.Errorf("the image grew to %d bytes", about.Size())
	}
}
