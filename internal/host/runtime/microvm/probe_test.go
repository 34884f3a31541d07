//go:build microvm

package microvm

import (
	"os"
	"strings"
	"testing"

	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/proto/vmlayout"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
)

// The probe is the same under emulation, which every host has.
func TestMicroVMProbeTellsABootFromAFailure(t *testing.T) {
	store, err := image.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	digest, err := base.Kernel(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	machine := vmm.Machine{Emulated: true, BootDir: BootDir(t.TempDir())}
	if err := unpackBootFiles(store.Path(digest), machine.BootDir); err != nil {
		t.Fatal(err)
	}
	if err := probe(t.Context(), machine); err != nil {
		t.Errorf("a sound kernel: %v", err)
	}
	if err := os.WriteFile(machine.BootDir+vmlayout.RamdiskFile, []byte("rubbish"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := probe(t.Context(), machine); err == nil || !strings.Contains(err.Error(), "Initramfs unpacking failed") {
		t.Errorf("a kernel without a first process: %v", err)
	}
}
