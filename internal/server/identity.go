package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/durable"
	"cubby/internal/util/ids"
)

// A server removes the volumes and snapshots that its database does not name. So a data directory must never be used
// with another database than its own.

const identityFile = "node.json"

// identity ties a data directory to one node of one cluster. It is stored as JSON.
type identity struct {
	Node    string `json:"node"`
	Cluster string `json:"cluster"`
}

// readIdentity returns a new identity, with no cluster yet, for a fresh data directory.
func (s *Server) readIdentity() (self identity, err error) {
	name := s.config.Cluster.NodeName
	if _, err := os.Stat(s.path(db.FileName)); err == nil {
		return self, fmt.Errorf("%s belongs to a server on its own, whose records a cluster cannot take over: "+
			"choose another with --data-dir", s.config.DataDir)
	}
	content, err := os.ReadFile(s.path(identityFile))
	if errors.Is(err, fs.ErrNotExist) {
		return identity{Node: name + "/" + ids.New()}, nil
	}
	if err == nil {
		err = json.Unmarshal(content, &self)
	}
	if err != nil {
		return self, fmt.Errorf("reading %s: %w", s.path(identityFile), err)
	}
	if had := model.NodeName(self.Node); had != name {
		return self, fmt.Errorf("%s belongs to the node %s, and this is %s: give --node-name %[2]s, "+
			"or empty it if it is a copy", s.config.DataDir, had, name)
	}
	return self, nil
}

// checkClusterSettings refuses a node whose settings differ from the cluster's. The first node's become the cluster's.
func (s *Server) checkClusterSettings(ctx context.Context, self identity) error {
	records := s.member.records
	cluster, err := records.AgreeOn(ctx, "cluster", ids.New())
	if err != nil {
		return err
	}
	if self.Cluster != "" && self.Cluster != cluster {
		return fmt.Errorf("%s belongs to another cluster than this database's: check database-url, "+
			"or choose another with --data-dir", s.config.DataDir)
	}
	for _, setting := range []struct{ name, own, mismatch string }{
		{
			"server key", project.NewTokens(s.config.Cluster.ServerKey).For("accord", cluster),
			"CUBBY_SERVER_KEY is not the one that the cluster was started with",
		},
		{"bucket", s.member.bucket.Place(), "blob-url names another bucket or prefix than the cluster was started with"},
	} {
		agreed, err := records.AgreeOn(ctx, setting.name, setting.own)
		if err != nil {
			return err
		}
		if agreed != setting.own {
			return errors.New(setting.mismatch)
		}
	}
	if self.Cluster != "" {
		return nil
	}
	encoded, _ := json.Marshal(identity{self.Node, cluster}) // Strings always encode.
	return durable.WriteFile(s.path(identityFile), encoded)
}
