// Package testnet is a small internet for tests: one network namespace for a
// Cubby server and its clients, and one for the hosts that the test starts.
// Neither has a route to anything else.
//
//	network := testnet.New(t)
//	network.Serve("api.example.test", handler)
//	server := network.Start(harness.Options{})
//
// Only descriptors of this process name the namespaces, so none outlives it.
package testnet

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

// The ends of the wire between the namespaces. These ranges are set aside for
// documentation, and Cubby counts them as public.
const (
	// ServerIP is the server's own public address.
	ServerIP   = "203.0.113.2"
	hostsIP    = "203.0.113.1"
	serverIPv6 = "2001:db8:ffff::2"
	hostsIPv6  = "2001:db8:ffff::1"
	device     = "wire"
)

// Network belongs to the test that made it: its methods fail that test, and
// what they start ends with it.
type Network struct {
	// Server is where Cubby and its clients run.
	Server *Namespace
	// DNS is the server's resolver, and knows every host's names.
	DNS *DNS
	// CA signs the hosts' certificates. The server trusts it, by CAFile.
	CA     *CA
	CAFile string

	t     testing.TB
	hosts *Namespace
	count atomic.Int32
}

// New makes a network that has only its DNS server.
func New(t testing.TB) *Network {
	t.Helper()
	n := &Network{t: t, Server: newNamespace(t), hosts: newNamespace(t), CA: NewCA(t)}
	n.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(n.CAFile, []byte(n.CA.PEM), 0o644))
	must(t, n.Server.Do(func() error {
		return netlink.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: device, TxQLen: -1}, PeerTxQLen: -1,
			PeerName: device, PeerNamespace: netlink.NsFd(n.hosts.file.Fd()),
		})
	}))
	must(t, n.Server.Do(func() error { return raise(device, ServerIP+"/30", serverIPv6+"/64") }))
	must(t, n.hosts.Do(func() error { return raise(device, hostsIP+"/30", hostsIPv6+"/64") }))
	n.DNS = n.Host().ServeDNS()
	return n
}

// Options puts a server and its clients in this network. What the given
// options already say comes later, and so wins.
func (n *Network) Options(options harness.Options) harness.Options {
	return n.optionsIn(n.Server, options)
}

func (n *Network) optionsIn(ns *Namespace, options harness.Options) harness.Options {
	options.Prefix = slices.Concat([]string{"nsenter", "--net=" + ns.Path()}, options.Prefix)
	options.Transport = &http.Transport{DialContext: ns.Dial, MaxIdleConnsPerHost: 16, DisableCompression: ns != n.Server}
	options.Flags = slices.Concat([]string{"--dns", n.DNS.IP, "--ca-cert", n.CAFile}, options.Flags)
	// The machine's own proxies cannot be reached from here.
	options.Env = slices.Concat([]string{
		"HTTP_PROXY=", "HTTPS_PROXY=", "NO_PROXY=", "http_proxy=", "https_proxy=", "no_proxy=",
	}, options.Env)
	options.Listen = ns.Listen
	return options
}

// Start runs a server in this network.
func (n *Network) Start(options harness.Options) *harness.Server {
	n.t.Helper()
	return harness.Start(n.t, n.Options(options))
}

// Serve makes a public host that answers to a name, with HTTP on port 80 and TLS on 443.
func (n *Network) Serve(name string, handler http.Handler) *Host {
	n.t.Helper()
	return n.Host(name).Serve(handler)
}

// Host makes a host at the next public address, in 198.51.100.0/24.
func (n *Network) Host(names ...string) *Host {
	n.t.Helper()
	return n.HostAt(fmt.Sprintf("198.51.100.%d", n.count.Add(1)), names...)
}

// HostAt makes a host at a chosen address, such as a private or an IPv6 one.
func (n *Network) HostAt(ip string, names ...string) *Host {
	n.t.Helper()
	host := n.HiddenHostAt(ip, names...)
	via := hostsIP
	if netip.MustParseAddr(ip).Is6() {
		via = hostsIPv6
	}
	must(n.t, n.Server.Do(func() error {
		return netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(ip)), Gw: net.ParseIP(via)})
	}))
	return host
}

// HiddenHostAt makes a host to which the server has no route. Other hosts, such as proxies, reach it.
func (n *Network) HiddenHostAt(ip string, names ...string) *Host {
	n.t.Helper()
	must(n.t, n.hosts.Do(func() error { return raise("lo", netlink.NewIPNet(net.ParseIP(ip)).String()) }))
	for _, name := range names {
		n.DNS.Set(name, ip)
	}
	return &Host{IP: ip, names: names, network: n}
}

// raise assigns addresses to a device of the current namespace, and brings it up.
func raise(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		address.Flags = unix.IFA_F_NODAD
		if err := netlink.AddrAdd(link, address); err != nil {
			return errors.Join(fmt.Errorf("adding %s to %s", text, name), err)
		}
	}
	return netlink.LinkSetUp(link)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
