package mcp

import "fmt"

// pagination says how much of a list follows the current page.
type pagination struct {
	Omitted    int `json:"omitted,omitempty" jsonschema:"How many entries follow these"`
	NextOffset int `json:"nextOffset,omitempty" jsonschema:"The offset at which they begin"`
}

func (m pagination) notice() string {
	if m.Omitted == 0 {
		return ""
	}
	return fmt.Sprintf("\n[... %d more entries. Call again with offset %d ...]", m.Omitted, m.NextOffset)
}

// page converts up to maxEntries from an offset on.
func page[T, Shown any](all []T, offset int, convert func(T) Shown) ([]Shown, pagination) {
	all = all[min(offset, len(all)):]
	shown := make([]Shown, min(maxEntries, len(all)))
	for i := range shown {
		shown[i] = convert(all[i])
	}
	if len(shown) == len(all) {
		return shown, pagination{}
	}
	return shown, pagination{len(all) - len(shown), offset + len(shown)}
}

func identity[T any](value T) T { return value }
