package bench

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netlink"

	"cubby/internal/bench/backend"
	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/image"
)

// measureCluster has two nodes, a database and a bucket on one loopback, so no figure includes network latency.
func measureCluster(ctx context.Context, r *rig) ([]Row, error) {
	// The nodes' network has no route out, so another server builds the base template.
	builder, err := r.startServer(ctx, "--pool-size=0")
	if err := errors.Join(err, builder.stop()); err != nil {
		return nil, err
	}
	image.Share(filepath.Join(builder.dataDir, "images"), filepath.Join(r.DataDir, "images"))
	nodes, database, err := r.startCluster(ctx, "a", "b")
	if err != nil {
		return nil, err
	}
	rows, err := measureDatabase(ctx, r, nodes, database)
	if err != nil {
		return nil, err
	}
	created, err := nodes["a"].create(ctx, false)
	if err != nil {
		return nil, err
	}
	detail, err := nodes["a"].Info(ctx, created.ID)
	if err != nil {
		return nil, err
	}
	other := map[string]string{"a": "b", "b": "a"}[detail.Node]
	var trials []trial
	for _, name := range []string{other, detail.Node} {
		sandbox, err := nodes[name].Connect(ctx, created.ID, rest.ConnectRequest{})
		if err != nil {
			return nil, err
		}
		trials = append(trials, timed(func() error { return echo(ctx, sandbox) }))
	}
	samples, err := interleave(ctx, 4*r.Rounds, trials...)
	if err != nil {
		return nil, err
	}
	return append([]Row{compare("echo through another node", samples[0], "through its own", samples[1], 1.15)}, rows...), nil
}

func (r *rig) startCluster(ctx context.Context, names ...string) (map[string]*server, *backend.Postgres, error) {
	nsenter, err := exec.LookPath("nsenter")
	if err != nil {
		return nil, nil, err
	}
	pin := filepath.Join(r.dir, "net")
	network, unused, err := link.Create(pin)
	if err != nil {
		return nil, nil, err
	}
	r.onClose(func() error { network.Close(); return errors.Join(unused.Close(), link.Unpin(pin)) })
	place := backend.Place{IP: "127.0.0.1", Within: network.InGateway}
	if err := place.Within(func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	}); err != nil {
		return nil, nil, err
	}
	database, databaseErr := backend.StartPostgres(ctx, place)
	bucket, bucketErr := backend.StartSeaweed(ctx, place)
	r.onClose(func() error { return errors.Join(database.Close(), bucket.Close()) })
	if err := errors.Join(databaseErr, bucketErr); err != nil {
		return nil, nil, err
	}
	nodes, key, serverKey := map[string]*server{}, project.NewKey(), project.NewKey()
	for _, name := range names {
		s := r.newServer(ctx, "--pool-size=1", "--node-name="+name, "--peer-listen=127.0.0.1:0",
			"--database-url="+database.URL("postgres"), "--blob-url="+bucket.URL("bench"))
		s.key, s.dial = key, place.Dial
		s.adapt = func(cmd *exec.Cmd) {
			cmd.Path = nsenter
			cmd.Args = append([]string{"nsenter", "--net=" + pin, r.Binary}, cmd.Args[1:]...)
			cmd.Env = slices.Concat(cmd.Env, bucket.Env(), []string{"AWS_SESSION_TOKEN=", "CUBBY_SERVER_KEY=" + serverKey})
		}
		nodes[name] = s
		if err == nil {
			err = s.start(ctx)
		}
	}
	return nodes, database, err
}
