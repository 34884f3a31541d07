package jupyter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const maxSpecBytes = 1 << 20

// Spec is an installed kernel's kernel.json.
type Spec struct {
	Argv []string `json:"argv"`
	// Language is in lower case.
	Language      string            `json:"language"`
	Env           map[string]string `json:"env"`
	InterruptMode string            `json:"interrupt_mode"`

	dir string
}

// FindSpecs lists the kernels that Jupyter would find under these variables, the
// preferred first. The error names those that cannot be read; the rest are still returned.
func FindSpecs(env map[string]string) ([]Spec, error) {
	var specs []Spec
	var faults error
	for _, folder := range dataFolders(env) {
		// Most of the folders do not exist.
		kernels, _ := os.ReadDir(filepath.Join(folder, "kernels"))
		for _, kernel := range kernels {
			dir := filepath.Join(folder, "kernels", kernel.Name())
			switch spec, err := readSpec(dir); {
			case err == nil:
				specs = append(specs, spec)
			case !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
				faults = errors.Join(faults, fmt.Errorf("%s/kernel.json cannot be used: %w", dir, err))
			}
		}
	}
	return specs, faults
}

// dataFolders takes each folder on the PATH for a possible installation of
// Python, where Jupyter looks only at the one that it runs in.
func dataFolders(env map[string]string) []string {
	folders := append(filepath.SplitList(env["JUPYTER_PATH"]), env["JUPYTER_DATA_DIR"], filepath.Join(env["HOME"], ".local/share/jupyter"))
	for _, bin := range append(filepath.SplitList(env["PATH"]), "/usr/local/bin", "/usr/bin") {
		folders = append(folders, filepath.Join(bin, "../share/jupyter"))
	}
	var distinct []string
	for _, folder := range folders {
		if filepath.IsAbs(folder) && !slices.Contains(distinct, folder) {
			distinct = append(distinct, folder)
		}
	}
	return distinct
}

func readSpec(dir string) (Spec, error) {
	file, err := os.Open(filepath.Join(dir, "kernel.json"))
	if err != nil {
		return Spec{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSpecBytes))
	if err != nil {
		return Spec{}, err
	}
	spec := Spec{dir: dir}
	if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &spec); err != nil {
		return Spec{}, err
	}
	if spec.Language = strings.ToLower(spec.Language); spec.Language == "" || len(spec.Argv) == 0 {
		return Spec{}, errors.New(`it needs a "language" and an "argv"`)
	}
	return spec, nil
}

// Command returns the program and arguments that start the kernel.
func (s Spec) Command(connectionFile string) []string {
	placeholders := strings.NewReplacer("{connection_file}", connectionFile, "{resource_dir}", s.dir)
	argv := make([]string, len(s.Argv))
	for i, arg := range s.Argv {
		argv[i] = placeholders.Replace(arg)
	}
	// ipykernel's spec says only "python", and means the one that it was installed for.
	if argv[0] == "python" || argv[0] == "python3" {
		beside := filepath.Join(s.dir, "../../../../bin/python3")
		if _, err := os.Stat(beside); err == nil {
			argv[0] = beside
		} else {
			argv[0] = "python3"
		}
	}
	return argv
}

// Environment returns the variables that the spec adds to env. As in Jupyter,
// their values may name others as ${NAME}.
func (s Spec) Environment(env map[string]string) map[string]string {
	added := map[string]string{}
	for name, value := range s.Env {
		added[name] = os.Expand(value, func(other string) string {
			if known, ok := env[other]; ok {
				return known
			}
			return "${" + other + "}"
		})
	}
	return added
}
