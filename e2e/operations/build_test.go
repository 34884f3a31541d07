package operations

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"cubby/e2e/harness"
)

// A plain "go build" turns cgo on where there is a C compiler.
func TestPlainGoBuildGivesAWorkingStaticBinary(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "cubby")
	build := exec.Command("go", "build", "-o", binary, "./cmd/cubby")
	build.Dir, build.Env = harness.Path(t), append(os.Environ(), "CGO_ENABLED=1")
	if result := harness.Run(t, build); result.ExitCode != 0 {
		t.Fatal(result)
	}
	file, err := elf.Open(binary)
	harness.Must(t, err)
	defer file.Close()
	if file.Section(".interp") != nil {
		t.Fatal("it needs a dynamic loader, which an image may lack")
	}
	s := harness.Start(t, harness.Options{Binary: binary, Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)
}
