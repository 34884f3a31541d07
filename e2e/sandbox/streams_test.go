package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"connectrpc.com/connect"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

// memorySlack is for a garbage collector's ups and downs. It is far below the data that passes.
const memorySlack = 64 << 20

// memoryGauge fails a test if the server or the agent grows while data passes.
type memoryGauge struct {
	server            *harness.Server
	sandbox           *harness.Sandbox
	serverAt, agentAt int
}

func newMemoryGauge(t *testing.T, server *harness.Server, sandbox *harness.Sandbox) *memoryGauge {
	g := &memoryGauge{server: server, sandbox: sandbox}
	g.serverAt, g.agentAt = g.read(t)
	return g
}

func (g *memoryGauge) read(t *testing.T) (server, agent int) {
	size := func(status, field string) int {
		match := regexp.MustCompile(field + `:\s*(\d+) kB`).FindStringSubmatch(status)
		if match == nil {
			t.Fatalf("no %s in %s", field, status)
		}
		kilobytes, _ := strconv.Atoi(match[1])
		return kilobytes << 10
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.server.PID()))
	if err != nil {
		t.Fatal(err)
	}
	return size(string(status), "RssAnon"), size(g.sandbox.Run(t, "cat /proc/1/status"), "VmRSS")
}

func (g *memoryGauge) check(t *testing.T) {
	t.Helper()
	if server, agent := g.read(t); server > g.serverAt+memorySlack || agent > g.agentAt+memorySlack {
		t.Fatalf("the server went from %d to %d MB, and the agent from %d to %d MB", g.serverAt>>20, server>>20,
			g.agentAt>>20, agent>>20)
	}
}

// copy moves size bytes, and checks memory along the way.
func (g *memoryGauge) copy(t *testing.T, to io.Writer, from io.Reader, size int64) {
	t.Helper()
	for range 8 {
		if _, err := io.CopyN(to, from, size/8); err != nil {
			t.Fatal(err)
		}
		g.check(t)
	}
}

func TestLargeFileStreams(t *testing.T) {
	t.Parallel()
	const size = 2 << 30
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	sandbox := server.Create(t, harness.JSON{"memoryMB": 256})
	bystanderLives := fixture.StartBystander(t, sandbox)
	gauge := newMemoryGauge(t, server, sandbox)

	body, sender := io.Pipe()
	defer sender.Close()
	upload := sandbox.Request(t, http.MethodPost, "/files?path=large", body)
	upload.Header.Set("Content-Type", "application/octet-stream")
	uploaded := make(chan error, 1)
	go func() {
		reply, err := server.Send(upload)
		if err == nil && reply.Status != http.StatusOK {
			err = fmt.Errorf("upload: %s", reply)
		}
		body.CloseWithError(err)
		uploaded <- err
	}()
	sent, received := crc32.NewIEEE(), crc32.NewIEEE()
	gauge.copy(t, io.MultiWriter(sender, sent), rand.NewChaCha8([32]byte{}), size)
	sender.Close()
	if err := <-uploaded; err != nil {
		t.Fatal(err)
	}

	download := sandbox.Request(t, http.MethodGet, "/files?path=large", nil)
	download.Header.Set("Accept-Encoding", "identity")
	response, err := server.HTTP.Do(download)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	gauge.copy(t, received, response.Body, size)
	if response.ContentLength != size || received.Sum32() != sent.Sum32() {
		t.Errorf("got %d bytes with checksum %x; sent %d with %x", response.ContentLength, received.Sum32(), size, sent.Sum32())
	}
	bystanderLives(t)
}

// TestOutputStreams reads single events, which the SDKs do not show.
func TestOutputStreams(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	sandbox := server.Create(t, nil)
	client := processpbconnect.NewProcessClient(server.HTTP, server.URL, connect.WithProtoJSON())
	addressed := func(ctx context.Context) context.Context {
		ctx, call := connect.NewClientContext(ctx)
		maps.Copy(call.RequestHeader(), sandbox.Header())
		return ctx
	}
	start := func(
		t *testing.T, script string,
	) (*connect.ServerStreamForClient[processpb.StartResponse], *processpb.ProcessSelector) {
		request := &processpb.StartRequest{
			Process: &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-c", script}},
		}
		stream, err := client.Start(addressed(t.Context()), request)
		if err != nil || !stream.Receive() {
			t.Fatalf("%s did not start: %v", script, err)
		}
		return stream, &processpb.ProcessSelector{
			Selector: &processpb.ProcessSelector_Pid{Pid: stream.Msg().GetEvent().GetStart().GetPid()},
		}
	}
	signal := func(t *testing.T, process *processpb.ProcessSelector, signal processpb.Signal) {
		request := &processpb.SendSignalRequest{Process: process, Signal: signal}
		if _, err := client.SendSignal(addressed(t.Context()), request); err != nil {
			t.Fatal(err)
		}
	}

	t.Run("no event splits a character", func(t *testing.T) {
		stream, _ := start(t, `printf '\xe2'; sleep .2; printf '\x82\xac'; printf '€%.0s' {1..99999}`)
		var text []byte
		for stream.Receive() {
			chunk := stream.Msg().GetEvent().GetData().GetStdout()
			if !utf8.Valid(chunk) {
				t.Fatalf("the event at byte %d is not UTF-8", len(text))
			}
			text = append(text, chunk...)
		}
		if string(text) != strings.Repeat("€", 100000) {
			t.Errorf("got %d bytes, %v", len(text), stream.Err())
		}
	})

	t.Run("binary output is exact and uncapped", func(t *testing.T) {
		output := sandbox.Run(t, `{ head -c 32M /dev/urandom; printf '\xe2\x82'; } | tee binary`)
		file, err := server.Send(sandbox.Request(t, http.MethodGet, "/files?path=binary", nil))
		if err != nil || len(output) != 32<<20+2 || !bytes.Equal(file.Body, []byte(output)) {
			t.Errorf("%d bytes of output differ from the file's %d; %v", len(output), len(file.Body), err)
		}
	})

	t.Run("SIGTERM can be handled", func(t *testing.T) {
		stream, process := start(t, `trap 'exit 5' TERM; echo ready; sleep 300 & wait`)
		stream.Receive()
		signal(t, process, processpb.Signal_SIGNAL_SIGTERM)
		var code int32
		for stream.Receive() {
			code = stream.Msg().GetEvent().GetEnd().GetExitCode()
		}
		if code != 5 {
			t.Errorf("exit code %d, %v", code, stream.Err())
		}
	})

	for _, firstReader := range []string{"stops reading", "disconnects"} {
		t.Run("yes flows for a second reader when the first "+firstReader, func(t *testing.T) {
			gauge := newMemoryGauge(t, server, sandbox)
			first, process := start(t, "exec yes")
			defer signal(t, process, processpb.Signal_SIGNAL_SIGKILL)
			if firstReader == "disconnects" {
				first.Close()
			}
			ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
			defer cancel()
			request := &processpb.ConnectRequest{Process: process}
			second, err := client.Connect(addressed(ctx), request)
			if err != nil {
				t.Fatal(err)
			}
			for read := 0; read < 2*memorySlack; read += len(second.Msg().GetEvent().GetData().GetStdout()) {
				if !second.Receive() {
					t.Fatalf("the stream ended after %d bytes: %v", read, second.Err())
				}
			}
			gauge.check(t)
		})
	}
}
