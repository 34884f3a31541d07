package template

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/image/imagetest"
)

func TestTemplateCommands(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	users.NewCLI(t, server).ImportBare()

	t.Run("Dockerfiles build alike however they are saved", func(t *testing.T) {
		u := users.NewCLI(t, server)
		u.Here(`mkdir src; echo code > src/main; echo key > src/.env; printf '**/.env\r\n' > .dockerignore`)
		clean := "FROM bare\nARG TOKEN\nENV MODE=\"a b\" \\\n  PATH=/app:$PATH\nWORKDIR /app\nCOPY src .\nRUN <<EOF\necho " +
			"$RANDOM$RANDOM ${#TOKEN} > stamp\nEOF\n"
		lower := strings.NewReplacer("FROM", "from", "ARG", "arg", "ENV", "env", "WORKDIR", "workdir", "COPY", "copy",
			"RUN", "run").Replace(clean)
		var first string
		for i, text := range []string{clean, strings.ReplaceAll(clean, "\n", "\r\n"), "\ufeff" + clean, lower} {
			u.Must(os.WriteFile(filepath.Join(u.Dir, "Buildfile"), []byte(text), 0o644))
			name := fmt.Sprint("saved-", i)
			u.Prints(name, "template", "build", name, "-f", "Buildfile", "--build-arg", "TOKEN=only-for-the-build")
			got := u.Inside(u.Create(name), `whoami; echo "$MODE [$TOKEN] ${PATH%%:*} $PWD" * .e*; stat -c %U main; cat stamp`)
			if i == 0 {
				first = got
			}
			if got != first || !strings.HasPrefix(got, "user\na b [] /app /app main stamp .e*\nroot\n") ||
				!strings.HasSuffix(got, " 18") {
				t.Errorf("%q gave %q; the first gave %q", text, got, first)
			}
		}
		if found := fixture.FilesHolding(t, server, "only-for-the-build"); found != nil {
			t.Errorf("an argument of the build is kept in %s", found)
		}
	})

	t.Run("failures name their line", func(t *testing.T) {
		u := users.NewCLI(t, server)
		for line, want := range harness.InOrder(map[string]string{
			"VOLUME /data":             `line 3: the instruction "VOLUME" is not supported`,
			"COPY absent /":            "line 3: absent is not in",
			"WORKDIR /bin/bash/x":      "line 3: step 3 (WORKDIR /bin/bash/x) failed: /bin/bash is a file",
			"RUN echo why; exit 7":     "line 3: step 3 (RUN echo why; exit 7) failed: exit status 7\nwhy",
			"COPY --chown=nobody2 . /": `line 3: step 3 (COPY . /) failed: the image has no user "nobody2"`,
			"RUN rm /bin/bash":         "has no /bin/bash",
		}) {
			u.Dockerfile("FROM bare", "", line)
			u.Exits(1, want, "template", "build", "broken")
		}
		u.Mentions("failed: ", "template", "logs", "broken")
		u.Exits(1, "`cubby template logs broken`", "sandbox", "create", "broken")
		u.Dockerfile("FROM bare")
		u.Exits(1, "Cubby's own", "template", "build", "base")
		u.Exits(1, "built in", "template", "delete", "base")
	})

	t.Run("a registry on a private address is closed", func(t *testing.T) {
		u := users.NewCLI(t, server)
		u.Dockerfile("FROM " + imagetest.Serve(t, imagetest.OCI(t, v1.Config{}), nil))
		u.Exits(1, "the server does not connect to 127.0.0.1", "template", "build", "private")
	})

	t.Run("Ctrl-C cancels the build", func(t *testing.T) {
		u := users.NewCLI(t, server)
		u.Dockerfile("FROM bare", "RUN echo $((6 * 7))! && sleep 1000")
		building := u.Start("template", "build", "endless")
		harness.Eventually(t, func() error {
			if !strings.Contains(building.ErrOut.String(), "42!") {
				return fmt.Errorf("it printed %s", &building.ErrOut)
			}
			return nil
		})
		u.Must(building.Process.Signal(syscall.SIGINT))
		building.Exits(130)
		u.Mentions("the build was cancelled", "template", "logs", "endless", "--follow")
	})

	t.Run("import", func(t *testing.T) {
		u := users.NewCLI(t, server)
		bare := users.ImageFromBase(t, server, users.BareRoot)
		u.DockerSave("two.tar", map[string]v1.Image{
			"bare:1": bare, "empty:1": imagetest.OCI(t, v1.Config{}, []imagetest.Member{imagetest.File("bin/sh", "")}),
		})
		u.Here("gzip -1 two.tar; echo text > notes")
		u.Exits(1, "choose one of the archive's 2 images", "template", "import", "two", "two.tar.gz")
		u.Exits(1, "install bash in it", "template", "import", "two", "two.tar.gz", "--image", "empty:1")
		u.Exits(1, "no whole tar", "template", "import", "two", "notes")
		u.Here("tar -cf notes.tar notes")
		u.Exits(1, "not an archive as `docker save` writes it", "template", "import", "two", "notes.tar")
		u.Exits(0, "install these yourself", "template", "import", "two:v1", "two.tar.gz", "--image", "bare:1",
			"--size", "small", "--no-cache")
		u.Here(`$CUBBY template list | grep -E '^two +v1 +ready'`)
		id := u.Create("two:v1")
		u.Prints("yes", "sandbox", "exec", id, "-c", "echo $FROM_IMAGE")
		u.Exits(1, "kill them first", "template", "delete", "two")
		u.OK("sandbox", "kill", id)
		u.OK("template", "delete", "two")
		u.Exits(1, "was not found", "template", "logs", "two")
	})

	t.Run("from a snapshot", func(t *testing.T) {
		u := users.NewCLI(t, server)
		id := u.Create("bare")
		u.Inside(id, "echo saved > note")
		u.OK("snapshot", "create", id, "--name", "files", "--files-only")
		u.OK("snapshot", "create", id, "--name", "memory")
		u.Dockerfile("FROM files", "RUN echo built >> /home/user/note")
		u.Exits(1, "names a snapshot", "template", "build", "files")
		u.OK("template", "build", "derived")
		u.Prints("saved\nbuilt", "sandbox", "exec", u.Create("derived"), "cat", "note")
		u.Dockerfile("FROM memory")
		u.Exits(1, "--files-only", "template", "build", "derived")
	})

	t.Run("sizes", func(t *testing.T) {
		u := users.NewCLI(t, server)
		for flags, want := range map[string][2]int{"--size small": {1, 512}, "--size medium --memory 300": {2, 300}} {
			var info rest.SandboxDetail
			u.JSON(&info, "sandbox", "info", u.Create(strings.Fields("bare "+flags)...))
			if [2]int{info.CPUCount, info.MemoryMB} != want {
				t.Errorf("%s gave %+v", flags, info)
			}
		}
		u.Exits(1, "small, medium or large", "sandbox", "create", "--size", "huge")
	})

	t.Run("E2B's command line", func(t *testing.T) {
		u := users.NewCLI(t, server)
		u.Env = []string{"E2B=" + harness.NodeModules(t) + "/.bin/e2b"}
		u.Here(`printf 'FROM e2bdev/base\n' > e2b.Dockerfile; $E2B template create theirs --memory-mb 512; ` +
			`$E2B template publish theirs --yes`)
		if listed := u.Here("$E2B template list"); !strings.Contains(listed, "theirs") || !strings.Contains(listed, "Public") {
			t.Errorf("got %s", listed)
		}
		u.Here("$E2B template unpublish theirs --yes; $E2B template delete theirs --yes")
		u.Exits(1, "was not found", "sandbox", "create", "theirs")
	})
}
