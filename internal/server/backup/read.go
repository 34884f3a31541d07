package backup

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/zstd"

	"cubby/internal/storage/db"
	"cubby/internal/util/durable"
)

const maxManifestBytes = 64 << 20

// Check reads a backup to its end, and returns its manifest. It fails if the backup is incomplete.
func Check(r io.Reader) (Manifest, error) {
	return read(r, func(*tar.Header, io.Reader) error { return nil })
}

func read(r io.Reader, take func(*tar.Header, io.Reader) error) (manifest Manifest, err error) {
	plain, err := zstd.NewReader(r)
	if err != nil {
		return manifest, err
	}
	defer plain.Close()
	archive := tar.NewReader(plain)
	header, err := archive.Next()
	if err != nil || header.Name != manifestName || readManifest(archive, &manifest) != nil {
		return manifest, errors.New("this is no file that `cubby backup` wrote, or its start is damaged")
	}
	if manifest.Format > formatVersion {
		return manifest, fmt.Errorf("a newer Cubby (%.100s) wrote this backup: upgrade Cubby", manifest.Version)
	}
	for err == nil && header.Name != db.FileName {
		if header, err = archive.Next(); err == nil && header.Name == manifestName {
			err = readManifest(archive, &manifest)
		} else if err == nil {
			err = take(header, archive)
		}
	}
	if err == nil {
		// The checksum comes last.
		_, err = io.Copy(io.Discard, plain)
	}
	if _, isOurs := errors.AsType[*fs.PathError](err); err != nil && !isOurs {
		err = fmt.Errorf("the backup is damaged or cut short: %w", err)
	}
	return manifest, err
}

func readManifest(r io.Reader, manifest *Manifest) error {
	return json.NewDecoder(io.LimitReader(r, maxManifestBytes)).Decode(manifest)
}

// Restore fills a data directory, which is locked and holds nothing else, or leaves it as it was.
func Restore(ctx context.Context, r io.Reader, dataDir string) (Manifest, error) {
	work, err := os.MkdirTemp(dataDir, workPrefix)
	if err != nil {
		return Manifest{}, err
	}
	defer os.RemoveAll(work)
	root, err := os.OpenRoot(work)
	if err != nil {
		return Manifest{}, err
	}
	defer root.Close()
	manifest, err := read(r, func(header *tar.Header, content io.Reader) error { return unpack(root, header, content) })
	if err == nil {
		err = restartRetention(ctx, filepath.Join(work, db.FileName), manifest.Interrupted)
	}
	if err != nil {
		return manifest, err
	}
	entries, err := os.ReadDir(work)
	// A server takes a directory without a database for a new one, so that comes last.
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == db.FileName })
	for _, entry := range entries {
		err = errors.Join(err, durable.Publish(filepath.Join(work, entry.Name()), filepath.Join(dataDir, entry.Name())))
	}
	if err != nil {
		return manifest, err
	}
	return manifest, durable.Publish(filepath.Join(work, db.FileName), filepath.Join(dataDir, db.FileName))
}

// unpack creates only files and folders, so no entry can redirect another through a link.
func unpack(root *os.Root, header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeDir {
		return root.MkdirAll(header.Name, 0o700)
	}
	name, digits, isExtent := strings.Cut(header.Name, "@")
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	var number int64
	if length, isSparse := header.PAXRecords[lengthRecord]; isSparse {
		if number, err = strconv.ParseInt(length, 10, 64); err == nil {
			err = file.Truncate(number)
		}
	} else if isExtent {
		if number, err = strconv.ParseInt(digits, 10, 64); err == nil {
			_, err = file.Seek(number, io.SeekStart)
		}
	}
	if err == nil {
		_, err = io.Copy(file, content)
	}
	return errors.Join(err, file.Chmod(fs.FileMode(header.Mode).Perm()), file.Close())
}
