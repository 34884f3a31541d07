package bench

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// sandboxTimeout, in seconds, outlasts any benchmark.
const sandboxTimeout = 3600

// box is a sandbox whose failures end the benchmark.
type box struct {
	*client.Sandbox
	server *server
}

func (s *server) create() box { return s.createWith(rest.NewSandbox{}) }

// createWith makes a sandbox of the base template, unless the request names another.
func (s *server) createWith(request rest.NewSandbox) box {
	request.TemplateID, request.Timeout = cmp.Or(request.TemplateID, "base"), new(sandboxTimeout)
	return box{must(s.Create(s.ctx, request)), s}
}

// createMany creates sandboxes all at once.
func (s *server) createMany(count int) []box {
	created := make([]box, count)
	parallel(count, count, func(i int) { created[i] = s.create() })
	return created
}

// unpooled is the request for a sandbox under a runtime that does not come from a pool.
func unpooled(runtime string) rest.NewSandbox { return rest.NewSandbox{Runtime: runtime, Fresh: true} }

// firstUse is the trial of creating a sandbox and using it. The pool fills again off the clock.
func (s *server) firstUse(request rest.NewSandbox, use func(box)) trial {
	return func() time.Duration {
		start := time.Now()
		sandbox := s.createWith(request)
		use(sandbox)
		took := time.Since(start)
		sandbox.kill()
		s.awaitPools()
		return took
	}
}

func (b box) run(command client.Command) string { return must(b.Output(b.server.ctx, command)) }

func (b box) shell(script string) string { return b.run(client.Shell(script)) }

// echo runs the command for which the latency targets are set.
func (b box) echo() { checkEcho(b.shell("echo hi")) }

func checkEcho(output string) { expect(output == "hi\n", "echo printed %q", output) }

func (b box) pause() { check(b.server.Pause(b.server.ctx, b.ID, rest.PauseRequest{})) }

func (b box) resume() {
	must(b.server.Resume(b.server.ctx, b.ID, rest.ConnectRequest{Timeout: new(sandboxTimeout)}))
}

func (b box) resumeAndEcho() {
	b.resume()
	b.echo()
}

// timeFork returns how long it takes to fork the sandbox and use the child, which is then killed.
func (b box) timeFork(use func(box)) time.Duration {
	start := time.Now()
	child := b.fork(1)[0]
	use(child)
	took := time.Since(start)
	child.kill()
	return took
}

func (b box) fork(count int) (children []box) {
	s := b.server
	for _, forked := range must(s.Fork(s.ctx, b.ID, rest.ForkRequest{Count: &count})) {
		expect(forked.Error == nil, "the fork failed: %v", forked.Error)
		children = append(children, box{s.Sandbox(forked.Sandbox.SandboxID, forked.Sandbox.EnvdAccessToken), s})
	}
	return children
}

func (b box) kill() { check(b.server.Kill(b.server.ctx, b.ID)) }

// copyPrograms makes a root on the host in which some of the sandbox's programs run as they do inside.
func (b box) copyPrograms(dir string, programs ...string) {
	const list = `ls -d %s /etc/{passwd,profile,ld.so.cache} $(ldd %[1]s | grep -o '/[^ :]*') | sort -u`
	check(os.MkdirAll(dir, 0o755))
	root := must(os.OpenRoot(dir))
	defer root.Close()
	for path := range strings.FieldsSeq(b.shell(fmt.Sprintf(list, strings.Join(programs, " ")))) {
		body := must(b.Download(b.server.ctx, path))
		content, err := io.ReadAll(io.LimitReader(body, 64<<20))
		check(err, body.Close(), root.MkdirAll("."+filepath.Dir(path), 0o755))
		check(root.WriteFile("."+path, content, 0o755))
	}
}
