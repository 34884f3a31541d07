package sandbox

import (
	"slices"
	"strings"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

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
