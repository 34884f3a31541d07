package egress

import (
	"bytes"
	"cmp"
	"context"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/hostname"
)

const (
	commandTimeout = 30 * time.Second
	systemRoots    = "/etc/ssl/certs/ca-certificates.crt"
	// pipDefaults prints pip's own index, and where that keeps its files.
	pipDefaults = `from pip._internal.models.index import PyPI as p; print(p.simple_url, "https://" + p.file_storage_domain)`
)

var pipSetting = regexp.MustCompile(`(?m)^(?:global|install|:env:)\.([\w-]+)='(.*)'$`)

// sources is where the host's apt, pip and npm get packages, and whom they trust.
type sources struct {
	// addresses holds each source as host:port. A sandbox may reach it even if it is private.
	addresses map[string]bool
	// logins holds the Authorization header of each source whose URL had a login, for the gateway to inject.
	logins       map[string]string
	pip, npm     string
	certificates []byte
}

var noSources = new(sources)

func (g *Gateway) sourcesFor(network model.Network) *sources {
	if g.HostSources || network.HostSources {
		return g.sources()
	}
	return noSources
}

// SourceHosts lists the names and addresses of the host's package sources, as allowOut takes them.
func (g *Gateway) SourceHosts() []string { return g.sources().hosts() }

func (s *sources) hosts() []string {
	hosts := map[string]bool{}
	for address := range s.addresses {
		host, _, _ := net.SplitHostPort(address)
		hosts[host] = true
	}
	return slices.Sorted(maps.Keys(hosts))
}

func (s *sources) has(to destination) bool { return len(s.addresses) > 0 && s.addresses[to.String()] }

func (s *sources) hasHost(name string) bool { return slices.Contains(s.hosts(), name) }

// findSources leaves out any package manager that the host lacks.
func findSources() *sources {
	s := &sources{addresses: map[string]bool{}, logins: map[string]string{}}
	s.add(commandOutput("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"))
	pip := readPipSettings(commandOutput("python3", "-m", "pip", "config", "list"))
	s.addPip(pip, commandOutput("python3", "-c", pipDefaults))
	if registry := s.add(commandOutput("npm", "config", "get", "registry")); registry != "" {
		s.npm = fmt.Sprintf("registry=%s\n", registry)
	}
	files := []string{
		cmp.Or(os.Getenv("SSL_CERT_FILE"), systemRoots), os.Getenv("NODE_EXTRA_CA_CERTS"),
		pip["cert"], commandOutput("npm", "config", "get", "cafile"),
	}
	slices.Sort(files)
	for _, file := range slices.Compact(files) {
		content, _ := os.ReadFile(file) // Most are not set.
		s.certificates = append(s.certificates, certificatesIn(content)...)
	}
	return s
}

func commandOutput(program string, args ...string) string {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = "/" // so that no project's settings or modules count
	out, _ := cmd.Output()
	return strings.TrimSpace(string(out))
}

// readPipSettings lets a variable win over a file, as pip does. It lists them in another order.
func readPipSettings(list string) map[string]string {
	settings := map[string]string{}
	for _, section := range []string{"global.", "install.", ":env:."} {
		for _, match := range pipSetting.FindAllStringSubmatch(list, -1) {
			if strings.HasPrefix(match[0], section) {
				settings[match[1]] = strings.ReplaceAll(match[2], `\n`, " ")
			}
		}
	}
	return settings
}

func (s *sources) addPip(settings map[string]string, defaults string) {
	if settings["index-url"] == "" {
		s.add(defaults)
	}
	settings["index-url"], settings["extra-index-url"] = s.add(settings["index-url"]), s.add(settings["extra-index-url"])
	for _, name := range []string{"index-url", "extra-index-url", "trusted-host"} {
		if settings[name] != "" {
			s.pip += fmt.Sprintf("%s = %s\n", name, settings[name])
		}
	}
}

// add notes the web addresses in a text, and returns them without their logins.
func (s *sources) add(text string) string {
	var kept []string
	for field := range strings.FieldsSeq(text) {
		source, err := url.Parse(field)
		if err != nil || source.Scheme != "http" && source.Scheme != "https" {
			continue
		}
		source.Host = strings.ToLower(source.Host)
		_, isName := hostname.Clean(source.Hostname())
		if address, _ := netip.ParseAddr(source.Hostname()); !isName && !address.Is4() {
			continue
		}
		s.addresses[withPort(source)] = true
		if source.User != nil && source.Scheme == "https" {
			s.logins[withPort(source)] = basicAuth(source.User)
		}
		source.User = nil
		kept = append(kept, source.String())
	}
	return strings.Join(kept, " ")
}

// certificatesIn drops all else that a file holds, such as a private key.
func certificatesIn(content []byte) (certificates []byte) {
	for block, rest := pem.Decode(bytes.TrimPrefix(content, []byte("\ufeff"))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	return certificates
}
