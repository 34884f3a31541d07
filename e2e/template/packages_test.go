package template

import (
	"bytes"
	"image/color"
	"image/png"
	"net/http"
	"net/http/httptest"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/image/imagetest"
)

// slimDebian packs what Debian's own container image has: the essential packages and apt, and no account for people.
const slimDebian = `set -e
essential=$(dpkg-query -Wf '${Essential} ${Package}\n' | sed -n 's/^yes //p')
apt-cache depends --recurse --installed --important $essential apt mawk | grep '^\w' | sort -u > /tmp/needed
packages=$(dpkg-query -Wf '${Package}\n' | grep -Fxf /tmp/needed)
dpkg-query -s $packages > /tmp/status && cp /tmp/status /var/lib/dpkg/status
sed -i '/^user:/d' /etc/passwd /etc/group /etc/shadow /etc/gshadow
cd /
{ dpkg-query -L $packages | grep '^/.' | grep -v '^/etc/'
  find /etc /var/lib/dpkg /var/lib/pam /var/cache/debconf /usr/bin/awk; } |
	grep -v '^/etc/\(sudo\|ssl/\|ca-cert\)' | tar --no-recursion --ignore-failed-read -cf /tmp/layer.tar -T - 2>/dev/null`

const browserDockerfile = `FROM base
RUN apt-get update -q && apt-get install -qy --no-install-recommends chromium-headless-shell
WORKDIR /srv
RUN echo '<body><script>document.body.style.background = "rgb(10, 120, 200)"</script>' > index.html
CMD ["python3", "-m", "http.server", "8000"]
HEALTHCHECK CMD curl -fs localhost:8000`

func TestTemplatesThatInstallPackages(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{
		Flags: []string{"--pool-size", "0", "--host-sources", "--allow-egress", "127.0.0.1/32"},
	})

	t.Run("Chromium takes a screenshot", func(t *testing.T) {
		t.Parallel()
		u := users.NewCLI(t, server)
		u.Dockerfile(browserDockerfile)
		u.OK("template", "build", "browser", "--size", "medium")
		sandbox := server.Create(t, harness.JSON{"templateID": "browser"})
		sandbox.Run(t,
			"chromium-headless-shell --no-sandbox --window-size=320,200 --screenshot=/tmp/page.png http://localhost:8000")
		reply, err := server.Send(sandbox.Request(t, http.MethodGet, "/files?path=/tmp/page.png", nil))
		u.Must(err)
		shot, err := png.Decode(bytes.NewReader(reply.Body))
		u.Must(err)
		if got := color.RGBAModel.Convert(shot.At(160, 100)); got != (color.RGBA{10, 120, 200, 255}) ||
			shot.Bounds().Dx() != 320 {
			t.Errorf("the picture is %v, and %v in the middle", shot.Bounds(), got)
		}
	})

	t.Run("a Debian image gets the user and the tools", func(t *testing.T) {
		t.Parallel()
		u := users.NewCLI(t, server)
		u.Dockerfile("FROM " + imagetest.Serve(t, users.ImageFromBase(t, server, slimDebian), nil))
		u.Exits(0, "Installing sudo curl git iproute2 procps jq less ca-certificates", "template", "build", "slim")
		const script = `whoami; pwd; sudo -n whoami; git config user.name >/dev/null && ss -V >/dev/null && ` +
			`pgrep -V >/dev/null && curl -s file:///dev/null && jq -n 6*7`
		if got := u.Inside(u.Create("slim"), script); got != "user\n/home/user\nroot\n42" {
			t.Errorf("got %q", got)
		}
		u.Exits(0, "Adding the tools that the SDKs call (cached)", "template", "build", "slim")
	})
}

func TestTemplateKeepsNothingOfTheHostsSources(t *testing.T) {
	t.Parallel()
	index := httptest.NewTLSServer(http.NotFoundHandler())
	defer index.Close()
	server := harness.Start(t, harness.Options{
		Flags: []string{"--pool-size", "0"},
		Env: []string{
			"CUBBY_HOST_SOURCES=true", "PIP_INDEX_URL=https://robot:dummy-index-password@" + index.Listener.Addr().String(),
		},
	})
	users.NewCLI(t, server).ImportBare()
	startBuild(t, server, "app", "{ export; cat $PIP_CONFIG_FILE; } | tee seen").Reaches(t, rest.BuildStatusReady,
		"index-url = "+index.URL)
	if found := fixture.FilesHolding(t, server, "dummy-index-password"); found != nil {
		t.Errorf("the index's password is kept in %s", found)
	}
	server.Options.Env = nil
	server.Restart(t)
	// Another size boots from the image, and not from the cached memory.
	if got := server.Create(t, harness.JSON{"templateID": "app", "size": "small"}).Run(t,
		"echo ${PIP_CONFIG_FILE-unset} "+agentapi.NetworkDir+"/*"); got != "unset "+agentapi.NetworkDir+"/*\n" {
		t.Errorf("got %q", got)
	}
}

func TestTemplateClaude(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}, Templates: []string{"claude"}})
	sandbox := server.Create(t, harness.JSON{"templateID": "claude"})
	const script = `claude --version; echo 'import { query } from "@anthropic-ai/claude-agent-sdk"; ` +
		`console.log(typeof query)' > agent.mjs; node agent.mjs`
	if got := sandbox.Run(t, script); got != "2.1.358 (Claude Code)\nfunction\n" {
		t.Errorf("got %q", got)
	}
}
