package hostile

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

// impersonate stops the agent of a server's only container, and answers on its sockets in its place.
func impersonate(t *testing.T, server *harness.Server, answer func() io.Reader) {
	harness.AwaitStored(t, server, "machines", 1)
	text, err := os.ReadFile(filepath.Join(harness.Stored(server, "machines")[0], "pids.json"))
	harness.Must(t, err)
	var pids []int
	harness.Must(t, json.Unmarshal(text, &pids))
	agent, err := unix.PidfdOpen(pids[0], 0)
	harness.Must(t, err)
	defer unix.Close(agent)
	harness.Must(t, unix.PidfdSendSignal(agent, unix.SIGSTOP, nil, 0))
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pids[0]))
	harness.Must(t, err)
	for _, each := range descriptors {
		number, _ := strconv.Atoi(each.Name())
		copied, err := unix.PidfdGetfd(agent, number, 0)
		if err != nil {
			continue
		}
		file := os.NewFile(uintptr(copied), "")
		if listens, _ := unix.GetsockoptInt(copied, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
			listener, err := net.FileListener(file)
			harness.Must(t, err)
			t.Cleanup(func() { listener.Close() })
			go answerAll(listener, answer)
		} else {
			_ = unix.Shutdown(copied, unix.SHUT_RDWR) // Not all are sockets.
		}
		file.Close()
	}
}

func answerAll(listener net.Listener, answer func() io.Reader) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		go func() {
			_, _ = conn.Read(make([]byte, 4096))
			_, _ = io.Copy(conn, answer())
		}()
	}
}

func TestAHostileAgentHoldsNothingUp(t *testing.T) {
	t.Parallel()
	const stream = "HTTP/1.1 200 OK\r\nContent-Type: application/connect+proto\r\n\r\n"
	var cases sync.WaitGroup
	for name, answer := range map[string]struct{ start, forEver string }{
		"silence":           {},
		"no HTTP":           {"", "\x00\xff"},
		"endless headers":   {"HTTP/1.1 200 OK\r\n", "A: b\r\n"},
		"an endless error":  {"HTTP/1.1 500 No\r\nContent-Type: application/json\r\n\r\n", "["},
		"a message of 4 GB": {stream + "\x00\xff\xff\xff\xff", "a"},
		"empty messages":    {stream, "\x00\x00\x00\x00\x00"},
	} {
		// They mostly wait, so they need not take turns as parallel tests do.
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				withstands(t, func() io.Reader {
					if answer.forEver == "" {
						return strings.NewReader(answer.start)
					}
					return io.MultiReader(strings.NewReader(answer.start), endless(answer.forEver))
				})
			})
		})
	}
	cases.Wait()
}

// withstands has each part of the server that reads from an agent meet an agent that responds that way.
func withstands(t *testing.T, answer func() io.Reader) {
	server := harness.Start(t, harness.Options{Runtime: "container", Flags: []string{"--pool-size=0"}})
	staysSmall(t, server, 100)
	user := users.NewTasks(t, server)

	call := harness.JSON{"command": "true", "session": "s", "timeoutMs": 10_000}
	var ran rest.ExecuteResponse
	server.Call(t, "POST", "/api/execute", call, &ran)
	impersonate(t, server, answer)
	call["timeoutMs"] = 100
	reply, err := server.Try("POST", "/api/execute", call)
	harness.Must(t, err)
	if reply.Status == 200 && !strings.Contains(string(reply.Body), `"timedOut":true`) || len(reply.Body) > 64<<10 {
		t.Errorf("got %.1000s", reply)
	}
	for _, route := range []string{"GET /sandboxes/%s/metrics", "GET /api/sandboxes/%s/diff", "DELETE /sandboxes/%s"} {
		method, path, _ := strings.Cut(fmt.Sprintf(route, ran.SandboxID), " ")
		server.Call(t, method, path, nil, nil)
	}

	task := user.Submit(harness.JSON{"command": "echo begun; sleep 300"})
	user.Prints(task.ID, "begun")
	impersonate(t, server, answer)
	user.Cancel(task.ID)
	_, output := user.Ends(task.ID, "cancelled")
	user.Same(output, "begun\n")
	harness.AwaitStored(t, server, "machines", 0)
}
