package operations

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

// Both ways start from a clone, so they test the last commit.
func TestAnInstalledCubbyRunsTheExample(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	install := exec.Command("bash", "-euo", "pipefail", "-c", `
		git -c safe.directory='*' clone --quiet "file://$SOURCE" clone
		make -C clone install dist PREFIX="$PWD/prefix" DIST="$PWD/dist" PLATFORMS="linux/$ARCH"
		rm -rf clone
		(cd dist && sha256sum --check SHA256SUMS)
		tar --extract --file dist/*.tar.gz --strip-components=1
		grep -q '^==== gvisor.dev/gvisor@' THIRD_PARTY_LICENSES.txt && grep -q 'Apache License' LICENSE
		./cubby bench --help >/dev/null
		mkdir -p system/var/lib/dpkg
		dpkg --root="$PWD/system" --log=dpkg.log --force-depends --force-script-chrootless --install dist/*.deb`)
	install.Dir, install.Env = dir, append(os.Environ(), "SOURCE="+harness.Path(t), "ARCH="+runtime.GOARCH)
	if result := harness.Run(t, install); result.ExitCode != 0 {
		t.Fatal(result)
	}

	system := filepath.Join(dir, "system")
	unit, err := os.ReadFile(system + "/usr/lib/systemd/system/cubby.service")
	harness.Must(t, err)
	_, start, _ := strings.Cut(string(unit), "\nExecStart=")
	start, _, _ = strings.Cut(start, "\n")
	service := strings.Fields(strings.ReplaceAll(" "+start, " /", " "+system+"/"))
	for name, argv := range map[string][]string{"make install": {dir + "/prefix/bin/cubby", "serve"}, "the package": service} {
		t.Run(name, func(t *testing.T) {
			server := harness.Start(t, harness.Options{Binary: argv[0], Flags: argv[2:]})
			example := fixture.CopyCSVReport(t)
			run := server.Command(argv[0], "run", "--put", "report.py", "--put", "input.csv", "--get", "report.json",
				"--", "python", "report.py")
			run.Dir = example
			fixture.RequireCSVReport(t, example, harness.Run(t, run))
			if help := harness.Run(t, server.Command(argv[0], "bench", "--help")); !strings.Contains(help.Stdout, "--rounds") {
				t.Errorf("cubby bench does not find the benchmark: %s", help)
			}
			if page, err := server.Try("GET", "/", nil); err != nil ||
				!strings.Contains(string(page.Body), "<title>Cubby</title>") {
				t.Errorf("the console is %s, %v", page, err)
			}
		})
	}
}
