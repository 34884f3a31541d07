package template

import (
	"embed"

	"cubby/internal/model"
	"cubby/internal/service/template/build"
)

//go:embed recipes/interpreter
var interpreterFiles embed.FS

// interpreterRecipe installs Jupyter kernels and packages only. The agent starts the
// Jupyter kernel for Python before the memory snapshot, in any template that has one.
func interpreterRecipe() Recipe {
	const folder = "/usr/local/src/interpreter"
	return Recipe{
		Name:    "code-interpreter-v1",
		Aliases: []string{"python"},
		Size:    model.Size{CPUs: 2, MemoryMB: 2048, DiskMB: 10240},
		// A single command, since an image is written before each one.
		Steps: []build.Step{
			build.Embedded(interpreterFiles, "recipes/interpreter", folder, 0o644),
			build.Run("bash " + folder + "/install.sh").Titled("Installing kernels, packages and fonts"),
		},
	}
}
