package sandbox

import (
	"cmp"
	"strings"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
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
