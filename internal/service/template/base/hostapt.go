package base

import (
	"context"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
)

var (
	// networkSetting matches what says how a mirror is reached: proxies, CAs, retries and dates.
	networkSetting = regexp.MustCompile(`(?i)^Acquire::(https?::|Retries |ForceIPv[46] |Check-Valid-Until |Check-Date )`)
	// debianSuite matches the suites that only Debian's own archives have.
	// Other vendors name theirs after a release too, but with no such ending.
	debianSuite = regexp.MustCompile(`^(?:bullseye|bookworm|trixie|forky|duke|oldstable|stable|testing)-(updates|security)$`)
)

const mirrorLogins = `Dir::Etc::netrc "/etc/apt/auth.conf";
Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
`

// readHostApt returns what mmdebstrap takes over from the host's apt: the lines of a sources.list, and
// the text of an apt.conf. If apt fails, mmdebstrap's defaults may still work.
func readHostApt(ctx context.Context) (sources []string, conf string) {
	targets, _ := exec.CommandContext(ctx,
		"apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)").Output()
	settings, _ := exec.CommandContext(ctx, "apt-config", "dump").Output()
	return debianSources(string(targets)), networkSettings(string(settings)) + mirrorLogins
}

// debianSources points our suite at the Debian mirrors among targets, which are
// lines of a suite and its address.
func debianSources(targets string) []string {
	mirrors := map[string]string{}
	for line := range strings.Lines(targets) {
		release, address, _ := strings.Cut(strings.TrimSpace(line), " ")
		match := debianSuite.FindStringSubmatch(release)
		mirror, err := url.Parse(address)
		// Other schemes name files of the host, which a sandbox could not read.
		if match == nil || err != nil || (mirror.Scheme != "http" && mirror.Scheme != "https") || mirrors[match[1]] != "" {
			continue
		}
		mirror.User = nil // the address ends up in the image
		mirrors[match[1]] = mirror.String()
	}
	if mirrors["updates"] == "" {
		return nil
	}
	source := func(mirror, release string) string {
		return fmt.Sprintf("deb [signed-by=%s] %s %s main", keyring, mirror, release)
	}
	sources := []string{source(mirrors["updates"], suite), source(mirrors["updates"], suite+"-updates")}
	if mirrors["security"] != "" {
		sources = append(sources, source(mirrors["security"], suite+"-security"))
	}
	return sources
}

func networkSettings(dump string) string {
	var kept strings.Builder
	for line := range strings.Lines(dump) {
		if networkSetting.MatchString(line) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
