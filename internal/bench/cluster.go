package bench

import (
	"errors"
	"path/filepath"

	"github.com/vishvananda/netlink"

	"cubby/internal/bench/backend"
	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
)

// measureCluster has two nodes, a database and a bucket on one loopback, so no figure includes network latency.
func measureCluster(r *rig) {
	// The nodes' network has no route out, so another server builds the base template.
	builder := r.startServer("--pool-size=0")
	check(builder.stop())
	shareImages(builder.dataDir, r.DataDir)
	nodes, database := r.startCluster("a", "b")
	databaseRows := measureDatabase(r, nodes, database)

	id := nodes["a"].create().ID
	owner := must(nodes["a"].Info(r.ctx, id)).Node
	other := map[string]string{"a": "b", "b": "a"}[owner]
	echoThrough := func(node *server) trial {
		return timed(box{must(node.Connect(r.ctx, id, rest.ConnectRequest{})), node}.echo)
	}
	samples := r.interleave(4*r.Rounds, echoThrough(nodes[other]), echoThrough(nodes[owner]))
	r.report(compare("echo through another node", samples[0], "through its own", samples[1], 1.15))
	r.report(databaseRows...)
}

func (r *rig) startCluster(names ...string) (map[string]*server, *backend.Postgres) {
	pin := filepath.Join(r.dir, "net")
	network, unused, err := link.Create(pin)
	check(err)
	r.onClose(func() error { network.Close(); return errors.Join(unused.Close(), link.Unpin(pin)) })
	place := backend.Place{IP: "127.0.0.1", Within: network.InGateway}
	check(place.Within(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) }))
	database, databaseErr := backend.StartPostgres(r.ctx, place)
	bucket, bucketErr := backend.StartSeaweed(r.ctx, place)
	r.onClose(func() error { return errors.Join(database.Close(), bucket.Close()) })
	check(databaseErr, bucketErr)
	nodes, key := map[string]*server{}, project.NewKey()
	env := append(bucket.Env(), "AWS_SESSION_TOKEN=", "CUBBY_SERVER_KEY="+project.NewKey())
	for _, name := range names {
		s := r.newServer("--pool-size=1", "--node-name="+name, "--peer-listen=127.0.0.1:0",
			"--database-url="+database.URL("postgres"), "--blob-url="+bucket.URL("bench"))
		s.key, s.netns, s.dial, s.env = key, pin, place.Dial, env
		s.start()
		nodes[name] = s
	}
	return nodes, database
}
