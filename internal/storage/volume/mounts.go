package volume

import (
	"context"
	"path"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/util/apierr"
)

const (
	maxMounts         = 32
	maxMountPathBytes = 1024
)

// reservedPaths are needed by a sandbox's kernel and by the agent inside it.
var reservedPaths = []string{"/proc", "/sys", "/dev", "/etc", agentapi.Dir}

// Resolve checks the mounts that a new sandbox asks for, and fills in their volumes' ids.
func (m *Manager) Resolve(ctx context.Context, project string, asked []model.VolumeMount) ([]model.VolumeMount, error) {
	if len(asked) > maxMounts {
		return nil, apierr.New(apierr.Invalid, "a sandbox may have %d volume mounts at most", maxMounts)
	}
	var mounts []model.VolumeMount
	for _, mount := range asked {
		point, err := checkMountPath(mount.Path, mounts)
		if err != nil {
			return nil, err
		}
		record, err := m.Get(ctx, project, mount.Name)
		if apierr.Is(err, apierr.NotFound) {
			// To the SDKs, a 404 from a create means the template.
			err = apierr.New(apierr.Invalid, "%v", err)
		}
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, model.VolumeMount{VolumeID: record.ID, Name: record.Name, Path: point})
	}
	return mounts, nil
}

func checkMountPath(given string, others []model.VolumeMount) (string, error) {
	point := path.Clean(given)
	if !path.IsAbs(point) || point == "/" || len(point) > maxMountPathBytes || strings.ContainsRune(point, 0) {
		return "", apierr.New(apierr.Invalid, "a volume cannot be mounted at %.200q: give an absolute path below /, "+
			"of %d bytes at most", given, maxMountPathBytes)
	}
	for _, reserved := range reservedPaths {
		// An application's settings may well be a volume beneath /etc.
		if point == reserved || reserved != "/etc" && isWithin(point, reserved) {
			return "", apierr.New(apierr.Invalid, "a volume cannot be mounted at %q: the sandbox needs its own %s",
				point, reserved)
		}
	}
	for _, other := range others {
		if isWithin(point, other.Path) || isWithin(other.Path, point) {
			return "", apierr.New(apierr.Invalid, "the volume mounts at %q and %q overlap; give each a path of its own",
				other.Path, point)
		}
	}
	return point, nil
}

func isWithin(inner, outer string) bool { return strings.HasPrefix(inner+"/", outer+"/") }
