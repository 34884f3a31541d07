package runsc

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/model"
)

// WriteBareBundle creates a bundle in which BareCommand runs the same machine as the driver would.
func WriteBareBundle(dir, image, binary string, size model.Size) error {
	return errors.Join(
		os.Mkdir(dir, 0o711),
		os.Mkdir(filepath.Join(dir, gvisor.SharedDir), 0o700),
		os.Symlink(image, filepath.Join(dir, gvisor.ImageLink)),
		writeBundle(dir, binary, size))
}

// BareCommand returns the arguments and environment that make this binary run one
// of runsc's own commands, with the driver's flags.
func BareCommand(command ...string) (args, env []string) {
	return slices.Concat([]string{"runsc"}, flags, command, []string{containerID}), []string{sidecarVariable + "=" + here}
}
