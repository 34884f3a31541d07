package servicetest

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing/fstest"

	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

const (
	imagesDir = "images"
	ownBinary = "/proc/self/exe"
)

// rootFiles is the content of the root image.
var rootFiles = fstest.MapFS{
	"etc/passwd":         {Mode: 0o644, Data: []byte("root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n")},
	"etc/group":          {Mode: 0o644, Data: []byte("root:x:0:\nuser:x:1000:\n")},
	"bin/bash":           {Mode: 0o755},
	"home/user/.profile": {Mode: 0o644},
}

// prototype is a data directory that is made once for all tests, since migrating a database is slow.
type prototype struct {
	files         map[string][]byte
	image, binary string
}

var loadPrototype = sync.OnceValues(func() (made prototype, err error) {
	dir, err := os.MkdirTemp("", "servicetest-")
	if err != nil {
		return made, err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, db.KeyFileName), []byte("a test's key"), 0o600); err != nil {
		return made, err
	}
	records, err := db.Open(context.Background(), filepath.Join(dir, db.FileName))
	if err != nil {
		return made, err
	}
	var imageErr error
	made.image, imageErr = commitRootImage(filepath.Join(dir, imagesDir))
	made.binary, err = snapstore.OwnDigest()
	if err := errors.Join(err, imageErr, records.Close()); err != nil {
		return made, err
	}
	made.files = map[string][]byte{}
	for _, name := range []string{db.KeyFileName, db.FileName, filepath.Join(imagesDir, image.FileName(made.image))} {
		if made.files[name], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return made, err
		}
	}
	return made, nil
})

func commitRootImage(dir string) (digest string, err error) {
	images, err := image.Open(dir)
	if err != nil {
		return "", err
	}
	var archive bytes.Buffer
	writer, builder := tar.NewWriter(&archive), images.New()
	defer builder.Close()
	if err := errors.Join(writer.AddFS(rootFiles), writer.Close(), builder.AddTar(context.Background(), &archive)); err != nil {
		return "", err
	}
	return builder.Commit(context.Background())
}

// fillDataDir copies the prototype, and returns the digest of its image.
func fillDataDir(dir string) (imageDigest string, err error) {
	from, err := loadPrototype()
	binaries := filepath.Join(dir, snapstore.BinariesDir)
	if err := errors.Join(err, os.Mkdir(filepath.Join(dir, imagesDir), 0o700), os.Mkdir(binaries, 0o700)); err != nil {
		return "", err
	}
	// The link saves the snapshot store from copying the test's binary.
	err = os.Symlink(ownBinary, filepath.Join(binaries, from.binary))
	for name, content := range from.files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return from.image, err
}
