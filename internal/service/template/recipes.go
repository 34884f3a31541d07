package template

import (
	"cubby/internal/model"
	"cubby/internal/service/template/build"
)

// Recipe declares a built-in template on top of base. Its commands see the
// host's own package sources. Any change to its steps builds it anew, from the
// step that changed.
type Recipe struct {
	Name    string
	Aliases []string
	Size    model.Size
	Steps   []build.Step
	// StartCmd and ReadyCmd run before the memory snapshot is taken. Either may be empty.
	StartCmd, ReadyCmd string
	// OnRequest keeps the server from building the template until somebody asks for it.
	OnRequest bool
}

// recipes lists the built-in templates besides base.
func recipes() []Recipe {
	return []Recipe{
		interpreterRecipe(),
		claudeRecipe(),
	}
}
