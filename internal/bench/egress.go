package bench

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/agentapi"
)

// originIP is set aside for documentation, and the gateway counts it as public.
const originIP = "198.51.100.1"

// measureEgress has curl fetch the same from the same address: in a sandbox,
// and in a bare machine whose veth ends at the origin itself.
func measureEgress(r *rig) {
	s := r.startServer("--pool-size=0", "--pause-linger=0")
	megabytes, connections := r.scaled(200), r.scaled(100)
	bareCurl := r.bareCurl(s, megabytes)
	r.serveOrigin(r.isolate(s), megabytes)
	sandbox := s.create()
	fetch := func(work, path string, target float64) {
		samples := r.interleave(r.slowRounds(), curl(sandbox.shell, path), bareCurl(path))
		r.report(compare(work, samples[0], "gVisor on a plain veth", samples[1], target))
	}
	fetch(fmt.Sprintf("%d MB download", megabytes), "/large", 2)
	// The gateway accepts before it dials, so a connection counts until its first response.
	fetch(fmt.Sprintf("%d new connections", connections), fmt.Sprintf("/[1-%d]", connections), 1.5)
}

// bareCurl starts a bare machine with an origin of its own, and returns its trial for each path.
func (r *rig) bareCurl(beside *server, megabytes int) func(path string) trial {
	if !r.wantsBaselines() {
		return func(string) trial { return skipped }
	}
	baseline := r.newRunscBaseline(beside)
	bare := baseline.prepare()
	r.serveOrigin(bare.network, megabytes)
	bare.restore(baseline.snapshot)
	return func(path string) trial { return curl(bare.shell, path) }
}

// curl is the trial that adds up curl's own times, which leave its start out.
func curl(shell func(script string) string, path string) trial {
	return func() (total time.Duration) {
		output := shell(`curl -sSf --fail-early -o /dev/null -w '%{time_total}s\n' 'http://` + originIP + path + `'`)
		for field := range strings.FieldsSeq(output) {
			total += must(time.ParseDuration(field))
		}
		return total
	}
}

// isolate restarts a server, whose image is built by now, at the guest's end of
// a new link. All that it can reach from there is the other end.
func (r *rig) isolate(s *server) *link.Link {
	pin := filepath.Join(r.dir, "net")
	network, inside, err := link.Create(pin)
	check(err)
	defer inside.Close()
	// The server is reached through the link until it has stopped.
	r.cleanups = slices.Insert(r.cleanups, 0, func() error { network.Close(); return nil })
	check(link.Unpin(pin), s.stop())
	s.flags = append(s.flags, "--listen="+agentapi.GuestIP+":0", "--dns="+originIP)
	s.netns, s.env = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), inside.Fd()), []string{"NO_PROXY=*"}
	s.dial = func(ctx context.Context, _, address string) (net.Conn, error) {
		return network.Dial(ctx, int(netip.MustParseAddrPort(address).Port()))
	}
	s.start()
	return network
}

// serveOrigin serves HTTP at originIP, at the gateway's end of a link, without keep-alive.
func (r *rig) serveOrigin(network *link.Link, megabytes int) {
	var listener net.Listener
	check(network.InGateway(func() error {
		return catch(func() {
			device := must(netlink.LinkByName(link.GatewayDevice))
			check(netlink.AddrAdd(device, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(originIP))}))
			listener = must(net.Listen("tcp4", originIP+":80"))
		})
	}))
	megabyte := make([]byte, 1<<20)
	serve := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/large" {
			w.Header().Set("Content-Length", strconv.Itoa(megabytes*len(megabyte)))
			for range megabytes {
				_, _ = w.Write(megabyte) // curl reports a short body.
			}
		}
	}
	origin := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(serve)}
	origin.SetKeepAlivesEnabled(false)
	go func() { _ = origin.Serve(listener) }()
	r.onClose(origin.Close)
}
