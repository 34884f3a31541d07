package network

import (
	"archive/zip"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

func TestHeaderRules(t *testing.T) {
	t.Parallel()
	w := fixture.NewWorld(t, harness.Options{})
	key := "sk-" + rand.Text()
	w.Cubby.Call(t, http.MethodPost, "/secrets", harness.JSON{
		"name": "key", "value": key, "hosts": []string{"*.keyed.test"},
	}, nil)
	site := testnet.Site()
	servePackages(t, site)
	keyed := w.Serve("api.keyed.test", http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
		if !slices.Equal(r.Header.Values("Authorization"), []string{"Bearer " + key}) {
			http.Error(answer, "no key", http.StatusUnauthorized)
			return
		}
		site.ServeHTTP(answer, r)
	}))
	network := harness.JSON{"rules": fixture.SetsHeader("Authorization", "Bearer ${e2b.secrets.key}", "*.keyed.test")}
	sandbox := w.Create(t, network)

	const hello = "hello from api.keyed.test"
	for _, c := range []struct{ name, script, want string }{
		{"curl over HTTP/1.1", `curl -sS --http1.1 -w ' %{http_version}' https://api.keyed.test`, hello + " 1.1"},
		{
			"curl over HTTP/2, with a key of its own",
			`curl -sS -H 'Authorization: unused' -w ' %{http_version}' https://api.keyed.test`, hello + " 2",
		},
		{"curl as root", `sudo curl -sS https://api.keyed.test`, hello},
		{
			"git", `git clone -q https://api.keyed.test/git/repo && cd repo && git commit -qm second --allow-empty && ` +
				`git push -q && git log --format=%s origin/HEAD`, "second\nfirst",
		},
		{
			"Python", `python3 -c 'from urllib.request import urlopen; ` +
				`print(urlopen("https://api.keyed.test").read().decode())'`, hello,
		},
		{"pip", `pip install -q --user --index-url https://api.keyed.test/simple tiny && python3 -c 'import tiny'`, "tiny works"},
		{"Node", `node -e 'fetch("https://api.keyed.test").then((r) => r.text()).then(console.log)'`, hello},
		{"npm", `npm view --no-update-notifier --registry https://api.keyed.test/npm/ tiny version`, "1.2.3"},
		{
			"an answer that has not ended",
			`for v in 1.1 2; do read -r line < <(curl -sSNm 60 --http$v https://api.keyed.test/stream) && kill $! && ` +
				`echo $line; done`, "first\nfirst",
		},
		{"a request and its answer in turns", `node -e '
			const stream = require("http2").connect("https://api.keyed.test").request({":method": "POST", ":path": "/echo"})
			stream.on("data", (data) => data.length < 3 ? stream.write(data + "x")
				: (console.log(String(data)), process.exit())).write("x")'`, "xxx"},
		{"a WebSocket", `node --experimental-websocket --no-warnings -e '
			const socket = new WebSocket("wss://api.keyed.test/socket")
			socket.onopen = () => socket.send("ping")
			socket.onmessage = ({data}) => (console.log(data), process.exit())'`, "ping"},
		{
			"a large body",
			`head -c 8000000 /dev/urandom >body; curl -sS -T body https://api.keyed.test/echo | cmp - body && echo same`, "same",
		},
		{"no key without TLS", `curl -sS http://api.keyed.test`, "no key"},
		{
			"no key after a redirect",
			`curl -sSL 'https://api.keyed.test/redirect?to=https://other.test/header/authorization' -w '%{http_code}'`, "200",
		},
		{"no way to have the key dropped", `curl -sS --http1.1 -H 'Connection: Authorization' https://api.keyed.test`, hello},
		{
			"no target that hides another host",
			`curl -sS --http1.1 --request-target x:https://other.test/ -o /dev/null -w '%{http_code}' ` +
				`https://api.keyed.test`, "400",
		},
		{"no echo of the key", `curl -sS -X TRACE -o /dev/null -w '%{http_code}' https://api.keyed.test`, "405"},
		{
			"other hosts keep their certificates",
			`for host in api.keyed.test other.test; ` +
				`do curl -so /dev/null -w '%{certs}' https://$host | grep -m1 -o 'Cubby gateway\|Test network'; done`,
			"Cubby gateway\nTest network",
		},
	} {
		t.Run(c.name, func(t *testing.T) { harness.WantOutput(t, sandbox, c.script, c.want) })
	}
	if !slices.ContainsFunc(keyed.Requests(), func(r testnet.Request) bool { return r.Proto == "HTTP/2.0" }) {
		t.Error("no request reached the host over HTTP/2")
	}

	t.Run("a host that cannot prove its name is sent nothing", func(t *testing.T) {
		for name, certificate := range harness.InOrder(map[string]tls.Certificate{
			"forged.keyed.test":   testnet.NewCA(t).Issue("forged.keyed.test"),
			"misnamed.keyed.test": w.CA.Issue("api.keyed.test"),
		}) {
			host := w.Host(name).ServeTLS(443, certificate, site)
			if got := sandbox.Run(t, "curl -sSk https://"+name); !strings.Contains(got, "certificate cannot be verified") ||
				len(host.Requests()) > 0 {
				t.Errorf("%s gave %q, and was sent %d requests", name, got, len(host.Requests()))
			}
		}
	})

	t.Run("the key is nowhere but at its host", func(t *testing.T) {
		// A plain variable shows that each search can find what is there.
		plain, password := "plain-"+rand.Text(), "password-"+rand.Text()
		proxy := w.Host().ServeSOCKS(1080, testnet.Login{Username: "ann", Password: password})
		network := maps.Clone(network)
		network["egressProxy"] = harness.JSON{"address": proxy.Addr, "username": "ann", "password": password}
		user := w.Cubby.Create(t, harness.JSON{"network": network, "envVars": harness.JSON{"PLAIN": plain}})
		harness.WantOutput(t, user,
			`echo $PLAIN >plain; curl -sv --trace trace https://api.keyed.test 2>/dev/null; `+
				`(curl -sN https://api.keyed.test/stream >stream 2>&1 &); until [ -s stream ]; do sleep .05; done`, hello)

		read := func(path string) string {
			reply, err := w.Cubby.Try(http.MethodGet, path, nil)
			if err != nil || reply.Status != http.StatusOK {
				t.Fatalf("%s: %s, %v", path, reply, err)
			}
			return string(reply.Body)
		}
		path := "/sandboxes/" + user.ID
		places := map[string]string{
			"environment": user.Run(t, `env; sudo sh -c 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline'; true`),
			"files": user.Run(t, `sudo find /.cubby/ /etc /home /root /run /tmp -type f -size -1000k -exec cat {} +`) +
				read("/api"+path+"/diff?patch=true"),
			"API": read(path) + read(path+"/logs") + read("/api"+path+"/network") + read("/secrets") +
				read("/secrets/key"),
		}
		w.Cubby.Call(t, http.MethodPost, path+"/pause", nil, nil)
		places["log"] = w.Cubby.Log()
		found := fixture.SearchFolder(t, w.Cubby.DataDir, key, password, plain)
		for place, text := range places {
			for _, needle := range []string{key, password, plain} {
				if strings.Contains(text, needle) {
					found[needle] = append(found[needle], place)
				}
			}
		}
		if len(found[key])+len(found[password]) > 0 {
			t.Errorf("the key is in %v, and the proxy's password in %v", found[key], found[password])
		}
		if strings.Contains(strings.Join(found[plain], " "), "cubby.db") {
			t.Errorf("a variable is in the clear in %v", found[plain])
		}
		for _, place := range []string{"environment", "files", "snapshots/"} {
			if !strings.Contains(strings.Join(found[plain], " "), place) {
				t.Errorf("the search of %s is blind: the plain variable was found only in %v", place, found[plain])
			}
		}
	})

	users.CLICases(t, w.Cubby)("cubby secret", func(t *testing.T, u *users.CLI) {
		sent := func(id string) string { return u.Inside(id, "curl -sS https://api.test/header/x-key") }
		if got := u.Here(`printf '\xef\xbb\xbfone\r\n\r\n' | ` +
			`$CUBBY secret create Typed --host api.test -m team=a`); got != "${e2b.secrets.typed}" {
			t.Fatalf("create printed %q", got)
		}
		id := u.Create("--header", "api.test=X-Key: ${e2b.secrets.typed}")
		if got := sent(id); got != "one" {
			t.Fatalf("the host was sent %q", got)
		}

		keyboard, tty, err := pty.Open()
		u.Must(err)
		defer keyboard.Close()
		defer tty.Close()
		var screen users.Screen
		go func() { _, _ = io.Copy(&screen, keyboard) }()
		update := u.Command("secret", "update", "typed")
		update.Stdin, update.Stdout, update.Stderr = tty, tty, tty
		u.Must(update.Start())
		screen.Await(t, "hidden")
		fmt.Fprint(keyboard, "two\r")
		u.Must(update.Wait())
		if got := sent(id); got != "two" || strings.Contains(screen.String(), "two") {
			t.Fatalf("the host was sent %q, and the screen shows %q", got, &screen)
		}

		var secret rest.Secret
		u.JSON(&secret, "secret", "info", "typed")
		if secret.CurrentVersion != 2 || secret.Metadata["team"] != "a" || !slices.Equal(secret.Hosts, []string{"api.test"}) {
			t.Fatalf("info gave %+v", secret)
		}
		u.Here(`echo three | $CUBBY secret update typed --unbind`)
		u.Mentions("(unbound)", "secret", "list")
		for _, args := range [][]string{{"name", "four"}, {"name=four"}} {
			if said := u.Exits(1, "standard input",
				append([]string{"secret", "create"}, args...)...); strings.Contains(said.Stderr, "four") {
				t.Fatalf("the refusal repeats the value: %s", said)
			}
		}
		u.Exits(1, "empty", "secret", "create", "name")
		u.OK("secret", "delete", "typed")
		u.Exits(1, "no secret", "secret", "info", "typed")
	})
}

// servePackages adds a git repository, a Python index and an npm registry to a site.
func servePackages(t *testing.T, site *http.ServeMux) {
	root := t.TempDir()
	setUp := exec.Command("sh", "-ec",
		`git init -q work; git -C work -c user.name=test -c user.email=test@example.test commit -qm first --allow-empty; `+
			`git clone -q --bare work repo`)
	setUp.Dir, setUp.Env = root, []string{"PATH=" + os.Getenv("PATH")}
	git, err := exec.LookPath("git")
	if result := harness.Run(t, setUp); result.ExitCode != 0 || err != nil {
		t.Fatal(result, err)
	}
	site.Handle("/git/", &cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Root: "/git",
		Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"},
	})

	const wheel = "/tiny-1-py3-none-any.whl"
	site.HandleFunc("/simple/tiny/", func(answer http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(answer, `<!DOCTYPE html><a href="%s">tiny</a>`, wheel)
	})
	site.HandleFunc(wheel, func(answer http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(answer)
		defer archive.Close()
		for name, content := range harness.InOrder(map[string]string{
			"tiny.py":                   `print("tiny works")`,
			"tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
			"tiny-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
			"tiny-1.dist-info/RECORD":   "",
		}) {
			if file, err := archive.Create(name); err == nil {
				fmt.Fprint(file, content)
			}
		}
	})
	site.HandleFunc("/npm/tiny", func(answer http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(answer,
			`{"name": "tiny", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "tiny", "version": "1.2.3"}}}`)
	})
}
