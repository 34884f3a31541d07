package layer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// UpperDir is the directory on a machine's disk that Write archives.
const UpperDir = "upper"

// MountOverlay mounts an overlay of a disk, empty or used, over an image. The root belongs to owner. Mount points are
// created in the upper layer, where they hide any symlink that the image has in their place.
func MountOverlay(image, disk, target string, owner int) error {
	upper, work := filepath.Join(disk, UpperDir), filepath.Join(disk, "work")
	err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700), os.Mkdir(target, 0o755))
	for _, name := range append([]string{"/"}, mounted...) {
		err = errors.Join(err, makeOnce(filepath.Join(upper, name), owner))
	}
	if err != nil {
		return err
	}
	// Without redirects and metacopy, the upper layer alone describes every change.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=off,metacopy=off,index=off", image, upper, work)
	if err := unix.Mount("overlay", target, "overlay", unix.MS_NOATIME, options); err != nil {
		return fmt.Errorf("mounting an overlay: %w", err)
	}
	return nil
}

func makeOnce(dir string, owner int) error {
	err := os.Mkdir(dir, 0o755)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return errors.Join(err, os.Chown(dir, owner, owner))
}
