package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"cubby/internal/util/duration"
)

const shortestServerKey = 32

// ClusterConfig is the part of the settings that makes the server a node of a cluster.
type ClusterConfig struct {
	DatabaseURL, BlobURL    string
	NodeName                string
	PeerListen, PeerAddress string
	Lease                   time.Duration
	CacheMB                 int
	// ServerKey is never a flag, which any user of the host could read.
	ServerKey string
}

var defaultClusterConfig = ClusterConfig{PeerListen: ":8788", Lease: 15 * time.Second, CacheMB: 20480}

func (c *ClusterConfig) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.DatabaseURL, "database-url", c.DatabaseURL,
		"join the cluster whose PostgreSQL database this is; if it has a password, give it as a variable")
	flags.StringVar(&c.BlobURL, "blob-url", c.BlobURL, "the cluster's bucket, as s3://BUCKET/PREFIX?endpoint=URL&region=NAME")
	flags.StringVar(&c.NodeName, "node-name", c.NodeName, "this node's name in the cluster (default: the host's)")
	flags.StringVar(&c.PeerListen, "peer-listen", c.PeerListen, "the address of the port for other nodes")
	flags.StringVar(&c.PeerAddress, "peer-address", c.PeerAddress,
		"HOST:PORT by which other nodes reach that (default: the address by which this one reaches the database)")
	flags.Var(duration.Setting(&c.Lease), "lease",
		"how long a node runs its sandboxes without reaching the database; the same on all nodes")
	flags.IntVar(&c.CacheMB, "cache-mb", c.CacheMB,
		"how much a node keeps of the bucket's images and snapshots that it is not using")
}

var validNodeName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// complete checks the settings, and fills in the node's name.
func (c *ClusterConfig) complete(apiKey string) error {
	if *c == defaultClusterConfig {
		return nil
	}
	host, _ := os.Hostname() // Without one, the name must be given.
	c.NodeName = strings.ToLower(cmp.Or(c.NodeName, host))
	switch {
	case c.DatabaseURL == "" || c.BlobURL == "":
		return errors.New("a cluster needs both database-url and blob-url, and without them node-name, peer-listen, " +
			"peer-address, lease, cache-mb and CUBBY_SERVER_KEY have no use")
	case len(c.ServerKey) < shortestServerKey:
		return fmt.Errorf("a cluster needs CUBBY_SERVER_KEY: the same %d or more random characters on every node, "+
			"for ever, as from `openssl rand -hex 32`", shortestServerKey)
	case apiKey == "":
		return errors.New("a cluster needs CUBBY_API_KEY: the same admin key on every node, " +
			"as from `echo e2b_$(openssl rand -hex 20)`")
	case len(c.NodeName) > 253 || !validNodeName.MatchString(c.NodeName):
		return fmt.Errorf("node-name is %.300q: use up to 253 letters, digits and . _ -", c.NodeName)
	case c.Lease < 3*time.Second || c.Lease > time.Hour:
		return errors.New("lease must be from 3s to 1h")
	case c.CacheMB < 0 || c.CacheMB > 1<<30:
		return errors.New("cache-mb must be from 0 to 1073741824")
	}
	if c.PeerAddress != "" {
		host, digits, _ := net.SplitHostPort(c.PeerAddress)
		if port, err := strconv.ParseUint(digits, 10, 16); err != nil || port == 0 || host == "" {
			return fmt.Errorf("peer-address is %.300q, and must be HOST:PORT, with an IPv6 address in brackets", c.PeerAddress)
		}
	}
	return nil
}

func (c *ClusterConfig) peerAddress(listening *net.TCPAddr, database string) (string, error) {
	if c.PeerAddress != "" || !listening.IP.IsUnspecified() {
		return cmp.Or(c.PeerAddress, listening.String()), nil
	}
	// This sends nothing. It only asks the kernel for its route.
	route, err := net.Dial("udp", database)
	if err == nil {
		defer route.Close()
		if own := route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(); !own.IsLoopback() {
			return netip.AddrPortFrom(own, uint16(listening.Port)).String(), nil
		}
	}
	return "", errors.New("the database is on this machine, so it does not show how other nodes reach this one: " +
		"give --peer-address HOST:PORT")
}
