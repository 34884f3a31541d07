package base

import (
	"slices"
	"strings"
	"testing"
)

func TestCheckSaysHowToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := Build(t.Context(), newStore(t), Options{}, func(string) {})
	if err == nil || !strings.Contains(err.Error(), "apt-get install mmdebstrap") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyDebiansMirrorsAreTakenFromTheHost(t *testing.T) {
	signed := "deb [signed-by=" + keyring + "] "
	for targets, want := range map[string][]string{
		"bookworm https://vendor.test/\nbookworm http://m.test/debian/\n" +
			"bookworm-updates http://me:secret@m.test/debian/\nbookworm-security https://s.test/\n": {
			signed + "http://m.test/debian/ trixie main",
			signed + "http://m.test/debian/ trixie-updates main",
			signed + "https://s.test/ trixie-security main",
		},
		"noble http://m.test/ubuntu/\nnoble-updates http://m.test/ubuntu/\n": nil,
		"trixie-updates mirror+file:/etc/apt/mirrors/debian.list/\n":         nil,
		"": nil,
	} {
		if got := debianSources(targets); !slices.Equal(got, want) {
			t.Errorf("%q gave %q", targets, got)
		}
	}
	proxy := `Acquire::http::Proxy "http://proxy.test";` + "\n"
	got := networkSettings(`DPkg::Post-Invoke:: "true";` + "\n" + proxy + `Acquire::AllowInsecureRepositories "1";`)
	if got != proxy {
		t.Errorf("kept %q", got)
	}
}
