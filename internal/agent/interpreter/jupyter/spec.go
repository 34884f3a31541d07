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

// Spec is the kernel.json of an installed Jupyter kernel.
type Spec struct {
	Argv []string `json:"argv"`
	// Language is in lower case.
	Language      string            `json:"language"`
	Env           map[string]string `json:"env"`
	InterruptMode string            `json:"interrupt_mode"`

	dir string
}

// FindSpecs lists the kernel specs that Jupyter would find with this environment, in order of preference. The error
// names the specs that cannot be read; the rest are still returned.
func FindSpecs(env map[string]string) ([]Spec, error) {
	var specs []Spec
	var errs error
	for _, dataDir := range dataDirs(env) {
		// Most of the directories do not exist.
		entries, _ := os.ReadDir(filepath.Join(dataDir, "kernels"))
		for _, entry := range entries {
			dir := filepath.Join(dataDir, "kernels", entry.Name())
			spec, err := readSpec(dir)
			switch {
			case err == nil:
				specs = append(specs, spec)
			case !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
				errs = errors.Join(errs, fmt.Errorf("%s/kernel.json cannot be used: %w", dir, err))
			}
		}
	}
	return specs, errs
}

// dataDirs treats each directory on the PATH as a possible Python installation, whereas Jupyter looks only at the
// installation that it runs in.
func dataDirs(env map[string]string) []string {
	dirs := filepath.SplitList(env["JUPYTER_PATH"])
	dirs = append(dirs, env["JUPYTER_DATA_DIR"], filepath.Join(env["HOME"], ".local/share/jupyter"))
	for _, bin := range append(filepath.SplitList(env["PATH"]), "/usr/local/bin", "/usr/bin") {
		dirs = append(dirs, filepath.Join(bin, "../share/jupyter"))
	}
	var distinct []string
	for _, dataDir := range dirs {
		if filepath.IsAbs(dataDir) && !slices.Contains(distinct, dataDir) {
			distinct = append(distinct, dataDir)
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
	spec.Language = strings.ToLower(spec.Language)
	if spec.Language == "" || len(spec.Argv) == 0 {
		return Spec{}, errors.New(`it needs a "language" and an "argv"`)
	}
	return spec, nil
}

// Command returns the program and arguments that start the Jupyter kernel.
func (s Spec) Command(connectionFile string) []string {
	placeholders := strings.NewReplacer("{connection_file}", connectionFile, "{resource_dir}", s.dir)
	argv := make([]string, len(s.Argv))
	for i, arg := range s.Argv {
		argv[i] = placeholders.Replace(arg)
	}
	// ipykernel's spec says only "python", and means the interpreter that it was installed for.
	if argv[0] == "python" || argv[0] == "python3" {
		beside := filepath.Join(s.dir, "../../../../bin/python3")
		argv[0] = "python3"
		if _, err := os.Stat(beside); err == nil {
			argv[0] = beside
		}
	}
	return argv
}

// Environment returns the variables that the spec adds to env. As in Jupyter, their values may refer to other
// variables as ${NAME}.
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
