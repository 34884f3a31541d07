package network

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/rest"
)

func TestNetworkFlows(t *testing.T) {
	t.Parallel()
	w := fixture.NewWorld(t, harness.Options{})
	python := func(program string) string {
		return "python3 - <<'END'\nimport os, socket, threading, time\nsocket.setdefaulttimeout(60)\n" + program + "\nEND"
	}
	decisions := func(t *testing.T, sandbox *harness.Sandbox) (all []rest.NetworkDecision) {
		w.Cubby.Call(t, http.MethodGet, "/api/sandboxes/"+sandbox.ID+"/network", nil, &all)
		return all
	}

	t.Run("bytes arrive whole, also after one side has finished", func(t *testing.T) {
		harness.WantOutput(t, w.Create(t, nil), python(`
data, stream = os.urandom(20_000_000), socket.create_connection(("open.test", 7))
threading.Thread(target=lambda: (stream.sendall(data), stream.shutdown(socket.SHUT_WR))).start()
packets = socket.socket(type=socket.SOCK_DGRAM)
packets.connect(("open.test", 7))
print(stream.makefile("rb").read() == data,
      [packets.send(data[:n]) == n and packets.recv(70000) == data[:n] for n in (0, 1400, 30000)])`),
			"True [True, True, True]")
	})

	t.Run("an update cuts a UDP conversation", func(t *testing.T) {
		sandbox := w.Create(t, nil)
		sandbox.Run(t, "{ "+python(`
packets = socket.socket(type=socket.SOCK_DGRAM)
packets.connect(("other.test", 7))
packets.settimeout(.2)
while True:
    try:
        packets.send(b"echoed")
        print(packets.recv(10).decode(), flush=True)
    except TimeoutError:
        pass
    time.sleep(.02)`)+"\n} >out 2>&1 & timeout 60 sh -c 'until grep -qs echoed out; do sleep .05; done'")
		w.Cubby.Call(t, http.MethodPut, "/sandboxes/"+sandbox.ID+"/network", harness.JSON{"denyOut": []string{w.Other.IP}}, nil)
		sandbox.Run(t, "timeout 60 sh -c 'until grep -q ConnectionRefusedError out; do sleep .05; done'")
	})

	t.Run("a sandbox at its limit of connections holds up no other, and recovers", func(t *testing.T) {
		greedy := w.Create(t, nil)
		greedy.Run(t, "{ "+python(fmt.Sprintf(`
held = []
try:
    for _ in range(3000):
        held.append(socket.create_connection((%q, 7)))
        held[-1].send(b"x")
        held[-1].recv(1)
except ConnectionError:
    print(len(held), flush=True)
    time.sleep(600)
print("no limit")`, w.Open.IP))+"\n} >out 2>&1 & echo $! >pid; until [ -s out ]; do sleep .05; done")
		if held := strings.TrimSpace(greedy.Run(t, "cat out")); held != "2048" && held != "2049" {
			t.Fatalf("it opened %s", held)
		}
		if !slices.ContainsFunc(decisions(t, greedy), func(d rest.NetworkDecision) bool {
			return !d.Allowed && strings.Contains(d.Reason, "2048")
		}) {
			t.Error("no decision names the limit")
		}
		harness.WantOutput(t, w.Create(t, nil), "curl -sS http://open.test", "hello from open.test")
		harness.WantOutput(t, greedy,
			"kill $(pgrep -P $(<pid)); curl -s --retry 30 --retry-delay 1 --retry-all-errors http://open.test",
			"hello from open.test")
	})

	t.Run("a scan is counted within bounds, and pushes out nothing that was allowed", func(t *testing.T) {
		sandbox := w.Create(t, fixture.AllowOnly(w.Open.IP))
		sandbox.Run(t, "curl -sS http://"+w.Open.IP+"; "+python(`
for port in range(1000, 2500):
    with socket.socket(type=socket.SOCK_DGRAM) as packets:
        packets.connect(("198.51.100.66", port))
        packets.send(b"x")
        try:
            packets.recv(1)
        except ConnectionRefusedError:
            pass`))
		entries := map[bool]int{}
		for _, decision := range decisions(t, sandbox) {
			entries[decision.Allowed]++
		}
		if entries[true] != 1 || entries[false] < 100 || entries[false] > 1000 {
			t.Errorf("%d entries are allowed and %d denied", entries[true], entries[false])
		}
	})
}
