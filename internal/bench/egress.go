package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"cubby/internal/client"
	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/agentapi"
)

// originIP is set aside for documentation, and the gateway counts it as public.
const originIP = "198.51.100.1"

// measureEgress has curl fetch the same from the same address: in a sandbox,
// and in a bare machine whose veth ends at the origin itself.
func measureEgress(ctx context.Context, r *rig) ([]Row, error) {
	s, baseline, err := r.serverBesideRunsc(ctx)
	if err != nil {
		return nil, err
	}
	far, err := r.isolate(ctx, s)
	if err != nil {
		return nil, err
	}
	bare, err := baseline.prepare()
	if err != nil {
		return nil, err
	}
	megabytes, connections := r.scaled(200), r.scaled(100)
	if err := errors.Join(r.serveOrigin(far, megabytes), r.serveOrigin(bare.network, megabytes),
		bare.restore(ctx, baseline.snapshot)); err != nil {
		return nil, err
	}
	sandbox, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	inSandbox := func(script string) (string, error) { return sandbox.Output(ctx, client.Shell(script)) }
	inBare := func(script string) (string, error) {
		var out strings.Builder
		err := bare.agent.Run(ctx, agentclient.Command{Text: script, Output: &out})
		return out.String(), err
	}
	var rows []Row
	for _, c := range []struct {
		work, path string
		target     float64
	}{
		{fmt.Sprintf("%d MB download", megabytes), "/large", 2},
		// The gateway accepts before it dials, so a connection counts until its first response.
		{fmt.Sprintf("%d new connections", connections), fmt.Sprintf("/[1-%d]", connections), 1.5},
	} {
		samples, err := interleave(ctx, r.slowRounds(), curl(inSandbox, c.path), curl(inBare, c.path))
		if err != nil {
			return nil, err
		}
		rows = append(rows, compare(c.work, samples[0], "gVisor on a plain veth", samples[1], c.target))
	}
	return rows, nil
}

// curl is the trial that adds up curl's own times, which leave its start out.
func curl(run func(script string) (string, error), path string) trial {
	return func() (total time.Duration, err error) {
		output, err := run(`curl -sSf --fail-early -o /dev/null -w '%{time_total}s\n' 'http://` + originIP + path + `'`)
		if err != nil {
			return 0, fmt.Errorf("curl: %w: %s", err, output)
		}
		for field := range strings.FieldsSeq(output) {
			took, err := time.ParseDuration(field)
			if err != nil {
				return 0, err
			}
			total += took
		}
		return total, nil
	}
}

// isolate restarts a server, whose image is built by now, at the guest's end of
// a new link. All that it can reach from there is the other end.
func (r *rig) isolate(ctx context.Context, s *server) (*link.Link, error) {
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return nil, err
	}
	pin := filepath.Join(r.dir, "net")
	network, inside, err := link.Create(pin)
	if err != nil {
		return nil, err
	}
	defer inside.Close()
	// The server is reached through the link until it has stopped.
	r.cleanups = append([]func() error{func() error { network.Close(); return nil }}, r.cleanups...)
	if err := errors.Join(link.Unpin(pin), s.stop()); err != nil {
		return nil, err
	}
	s.flags = append(s.flags, "--listen="+agentapi.GuestIP+":0", "--dns="+originIP)
	s.adapt = func(cmd *exec.Cmd) {
		cmd.Path = nsenter
		cmd.Args = append([]string{
			"nsenter", fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), inside.Fd()), r.Binary,
		}, cmd.Args[1:]...)
		cmd.Env = append(cmd.Env, "NO_PROXY=*")
	}
	s.dial = func(ctx context.Context, _, address string) (net.Conn, error) {
		return network.Dial(ctx, int(netip.MustParseAddrPort(address).Port()))
	}
	return network, s.start(ctx)
}

// serveOrigin serves HTTP at originIP, at the gateway's end of a link, without keep-alive.
func (r *rig) serveOrigin(network *link.Link, megabytes int) error {
	var listener net.Listener
	err := network.InGateway(func() error {
		device, err := netlink.LinkByName(link.GatewayDevice)
		if err == nil {
			err = netlink.AddrAdd(device, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(originIP))})
		}
		if err == nil {
			listener, err = net.Listen("tcp4", originIP+":80")
		}
		return err
	})
	if err != nil {
		return err
	}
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
	return nil
}
