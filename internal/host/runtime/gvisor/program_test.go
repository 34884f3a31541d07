//go:build privileged

package gvisor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

func TestASmallKernelThatCouldNotBeWrittenIsWrittenLater(t *testing.T) {
	stateDir, err := hostenv.Open(t.TempDir())
	check(t, err)
	defer stateDir.Close()
	// A missing folder stands for a full disk.
	binary, errNoKernel := filepath.Join(t.TempDir(), "later", "cubby"), errors.New("no kernel")
	var program []byte
	r, err := Open(stateDir, Config{OwnBinary: binary, SmallKernel: "small", Boot: func(options BootOptions) (Kernel, error) {
		program, _ = os.ReadFile(options.Binary)
		return nil, errNoKernel
	}})
	check(t, err)
	defer r.Close()
	check(t, os.Mkdir(filepath.Dir(binary), 0o700))
	_, err = r.Start(t.Context(), runtime.Options{ID: "first", Binary: binary, Size: model.Size{CPUs: 1, MemoryMB: 256}})
	if !errors.Is(err, errNoKernel) || string(program) != "small" {
		t.Errorf("the kernel's program is %q: %v", program, err)
	}
}
