package egress

import (
	"slices"
	"strings"
	"testing"
)

func TestPipSourcesKeepTheirLoginsOutside(t *testing.T) {
	s := &sources{addresses: map[string]bool{}, logins: map[string]string{}}
	s.addPip(readPipSettings(`:env:.index-url='https://team:hidden@Mirror.test/simple'
download.index-url='https://unused.test/simple'
global.extra-index-url='\nhttp://10.1.2.3:8080/simple\nfile:///wheels'
global.index-url='https://overridden.test/simple'`), "https://default.test/simple")

	if want := []string{"10.1.2.3", "mirror.test"}; !slices.Equal(s.hosts(), want) {
		t.Errorf("the hosts are %v, want %v", s.hosts(), want)
	}
	if want := "index-url = https://mirror.test/simple\nextra-index-url = http://10.1.2.3:8080/simple\n"; s.pip != want {
		t.Errorf("pip is given %q, want %q", s.pip, want)
	}
	if login := s.logins["mirror.test:443"]; login != "Basic dGVhbTpoaWRkZW4=" {
		t.Errorf("the gateway would send %q", login)
	}
	if s.has(destination{host: "10.1.2.3", port: 22}) {
		t.Error("a source's other ports are open")
	}
}

func TestCertificatesAreReadHoweverTheyWereSaved(t *testing.T) {
	ca, err := newAuthority("a server key")
	if err != nil {
		t.Fatal(err)
	}
	clean := string(ca.pem)
	key := "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
	for _, saved := range []string{"\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "\n\n" + key + clean + "\n"} {
		if got := string(certificatesIn([]byte(saved))); got != clean {
			t.Errorf("%q gives %q", saved, got)
		}
	}
}
