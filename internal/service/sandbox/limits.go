package sandbox

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// DefaultSize is that of a template that names none.
var DefaultSize = model.Size{CPUs: 2, MemoryMB: 1024, DiskMB: 10240}

const (
	maxForks           = 100
	maxMetadataEntries = 256
	maxMetadataBytes   = 64 << 10
	// maxVariableBytes is the kernel's limit on one NAME=value.
	maxVariableBytes = 128<<10 - 1
	maxEnvBytes      = 512 << 10

	shortestRetention = time.Hour
	longestRetention  = 100 * 365 * 24 * time.Hour
)

// NamedSize fills in the CPUs and memory that chosen leaves at zero from a size's name, which may be empty.
func NamedSize(name string, chosen model.Size) (model.Size, error) {
	named, known := map[string]model.Size{
		"":       {},
		"small":  {CPUs: 1, MemoryMB: 512},
		"medium": {CPUs: 2, MemoryMB: 2048},
		"large":  {CPUs: 4, MemoryMB: 8192},
	}[strings.ToLower(name)]
	if !known {
		return chosen, apierr.New(apierr.Invalid, "size is %.50q, and must be small, medium or large", name)
	}
	return OverlaySize(named, chosen), nil
}

// OverlaySize returns chosen, with its zeros filled in from otherwise.
func OverlaySize(otherwise, chosen model.Size) model.Size {
	return model.Size{
		CPUs:     cmp.Or(chosen.CPUs, otherwise.CPUs),
		MemoryMB: cmp.Or(chosen.MemoryMB, otherwise.MemoryMB),
		DiskMB:   cmp.Or(chosen.DiskMB, otherwise.DiskMB),
	}
}

// CheckSize refuses a size that no machine can have.
func CheckSize(size model.Size) error {
	for _, part := range []struct {
		name             string
		value, low, high int
	}{
		{"cpuCount", size.CPUs, 1, 256},
		{"memoryMB", size.MemoryMB, 128, 4 << 20},
		{"diskSizeMB", size.DiskMB, 16, 16 << 20},
	} {
		if part.value < part.low || part.value > part.high {
			return apierr.New(apierr.Invalid, "%s is %d, and must be from %d to %d", part.name, part.value, part.low, part.high)
		}
	}
	return nil
}

func chooseSize(spec model.MachineSpec, asked model.Size) (model.Size, error) {
	own := spec.Size
	size := OverlaySize(own, asked)
	if size != own && spec.Snapshot.HasMemory() {
		return size, apierr.New(apierr.Invalid,
			"a snapshot with memory keeps its size (%d CPUs, %d MB of memory, %d MB of disk); "+
				"take one with memory: false to change it",
			own.CPUs, own.MemoryMB, own.DiskMB)
	}
	return size, CheckSize(size)
}

// ParseRuntime accepts a runtime's name in any letter case. An empty name stays empty.
func ParseRuntime(text string) (string, error) {
	name := strings.ToLower(text)
	if name != "" && !slices.Contains(model.Runtimes, name) {
		return "", apierr.New(apierr.Invalid, "there is no runtime %.50q; there are %s", text, strings.Join(model.Runtimes, ", "))
	}
	return name, nil
}

// IsWeaker reports whether one runtime isolates less than another.
func IsWeaker(name, than string) bool {
	return slices.Index(model.Runtimes, name) < slices.Index(model.Runtimes, than)
}

// lifetime checks a timeout, or returns the default for none.
func (m *Manager) lifetime(timeout *time.Duration) (time.Duration, error) {
	switch {
	case timeout == nil:
		return m.config.DefaultLifetime, nil
	case *timeout < 0:
		return 0, apierr.New(apierr.Invalid, "the timeout cannot be negative")
	case *timeout > m.config.MaxLifetime:
		return 0, apierr.New(apierr.Invalid,
			"the timeout is longer than a sandbox may live on this server, which is %s (see --max-lifetime)",
			m.config.MaxLifetime)
	}
	return *timeout, nil
}

func checkSettings(settings model.Settings) error {
	switch {
	case settings.AutoPauseFilesOnly && !settings.AutoPause:
		return apierr.New(apierr.Invalid, "autoPauseMemory: false needs autoPause: true")
	case settings.AutoPauseFilesOnly && settings.AutoResume:
		return apierr.New(apierr.Invalid, "autoResume needs the memory that autoPauseMemory: false drops; choose one")
	}
	return cmp.Or(CheckMetadata(settings.Metadata), checkRetention(settings.Retention), CheckEnv(settings.Env))
}

// CheckRequest refuses, ahead of time, a size or settings that Create would.
func CheckRequest(request CreateRequest) error {
	_, err := chooseSize(request.Source.Spec, request.Size)
	return cmp.Or(err, checkSettings(request.Settings))
}

// CheckMetadata refuses labels that are too many or too long.
func CheckMetadata(metadata map[string]string) error {
	if len(metadata) > maxMetadataEntries || sizeOf(metadata) > maxMetadataBytes {
		return apierr.New(apierr.Invalid, "metadata may have %d entries and %d bytes at most", maxMetadataEntries,
			maxMetadataBytes)
	}
	return nil
}

// CheckEnv refuses variables that no process could be given.
func CheckEnv(env map[string]string) error {
	for name, value := range env {
		switch {
		case name == "" || strings.ContainsAny(name, "=\x00"):
			return apierr.New(apierr.Invalid, "%.100q cannot be the name of a variable", name)
		case strings.ContainsRune(value, 0):
			return apierr.New(apierr.Invalid, "the value of the variable %.100q has a NUL byte", name)
		case len(name)+1+len(value) > maxVariableBytes:
			return apierr.New(apierr.Invalid, "the variable %.100q is over the limit of %d bytes; put it in a file", name,
				maxVariableBytes)
		}
	}
	if sizeOf(env) > maxEnvBytes {
		return apierr.New(apierr.Invalid, "the variables are over the limit of %d bytes in all", maxEnvBytes)
	}
	return nil
}

func checkRetention(retention time.Duration) error {
	if retention != 0 && (retention < shortestRetention || retention > longestRetention) {
		return apierr.New(apierr.Invalid, "pausedRetentionSeconds must be from one hour to 100 years, or null")
	}
	return nil
}

func sizeOf(pairs map[string]string) (bytes int) {
	for key, value := range pairs {
		bytes += len(key) + len(value)
	}
	return bytes
}
