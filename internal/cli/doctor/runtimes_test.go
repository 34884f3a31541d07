package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestRuntimeRows(t *testing.T) {
	const emulation = "can run only with `cubby serve --allow-emulation`, which is slow and no hardware boundary: "
	for _, test := range []struct {
		lacks, runtime string
		status         Status
		detail         string
		boots          bool
	}{
		{"", "gvisor", Passed, "can run", true},
		{"", "container", Passed, "can run", true},
		{"", "microvm", Passed, "KVM has booted", true},
		{"runc", "container", Warned, "cannot run: no runc", true},
		{"qemu", "microvm", Warned, "cannot run: no qemu", false},
		{"qemu kvm", "microvm", Warned, "cannot run: no qemu; no kvm", false},
		{"kvm", "microvm", Warned, emulation + "no kvm", false},
		{"kvm kernel virtiofsd", "microvm", Warned, emulation + "no kvm; no virtiofsd", false},
		{"kernel", "microvm", Warned, "not proven yet", false},
		{"boot", "microvm", Warned, emulation + "no boot", true},
		{"virtiofsd", "microvm", Warned, "no virtiofsd", true},
		{"root", "gvisor", Failed, `until the check "root" passes`, false},
		{"root", "microvm", Warned, `until the check "root" passes`, false},
	} {
		asked := map[string]bool{}
		has := func(part string) func() error {
			return func() error {
				asked[part] = true
				if slices.Contains(strings.Fields(test.lacks), part) {
					return errors.New("no " + part)
				}
				return nil
			}
		}
		basics := []Finding{{Check: "room", Status: Warned}}
		if has("root")() != nil {
			basics = append(basics, Finding{Check: "root", Status: Failed})
		}
		vms := vmHost{has("qemu"), has("kvm"), has("kernel"), has("boot"), has("virtiofsd")}
		rows := examineRuntimes(basics, has("runc"), vms)
		row := rows[slices.IndexFunc(rows, func(f Finding) bool { return f.Check == test.runtime })]
		if row.Status != test.status || !strings.Contains(row.Detail, test.detail) || asked["boot"] != test.boots {
			t.Errorf("without %q: got %+v, and a boot: %v", test.lacks, row, asked["boot"])
		}
	}
}

func TestAKernelCountsOnlyWithItsRamdisk(t *testing.T) {
	dataDir := t.TempDir()
	host, bootDir := thisHostsVMs(t.Context(), dataDir), filepath.Join(dataDir, "microvm", "boot")
	for _, name := range []string{"vmlinuz", "initrd"} {
		if host.findKernel() == nil {
			t.Fatalf("it was found without %s", name)
		}
		if err := errors.Join(os.MkdirAll(bootDir, 0o755), os.WriteFile(filepath.Join(bootDir, name), nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	if err := host.findKernel(); err != nil {
		t.Fatal(err)
	}
}
