package runsc

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"gvisor.dev/gvisor/runsc/specutils"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// gVisor's own commands look for two helper programs, and this binary is both.
const (
	sentryName    = "gvisor_sentry"
	prewarmerName = "gvisor-sentry-prewarmer"
	// sidecarVariable names the directory that holds them.
	sidecarVariable = "GVISOR_SIDECAR_BINARIES_DIR"
)

// WriteBareBundle creates a bundle in which BareCommand runs a machine like Cubby's, with gVisor's own start.
func WriteBareBundle(dir, image, binary string, size model.Size) error {
	spec := newSpec(size, specs.Mount{Destination: agentPath, Type: "bind", Source: binary, Options: []string{"bind", "ro"}})
	spec.Linux.Namespaces = []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: passedNetwork}}
	return errors.Join(
		os.Mkdir(dir, 0o711),
		os.Mkdir(filepath.Join(dir, emptyRoot), 0o755),
		os.Symlink(image, filepath.Join(dir, gvisor.ImageLink)),
		hostenv.WriteJSON(filepath.Join(dir, "config.json"), spec),
		// The user nobody cannot reach into the data directory, but can follow these.
		os.Symlink(specutils.ExePath, filepath.Join(dir, sentryName)),
		os.Symlink(specutils.ExePath, filepath.Join(dir, prewarmerName)))
}

var passedNetwork = fmt.Sprint("/proc/self/fd/", gvisor.PassedFD)

// BareCommand returns the arguments and environment that make this binary run one
// of runsc's own commands, with Cubby's flags.
func BareCommand(command ...string) (args, env []string) {
	own := []string{
		"runsc", "--root=" + here + "state", "--log=" + here + gvisor.LogFile, "--panic-log=" + here + gvisor.LogFile,
		"--gofer-network-namespace=" + passedNetwork,
	}
	return slices.Concat(own, flags, command, []string{containerID}), []string{sidecarVariable + "=" + here}
}
