package template

import (
	"encoding/json"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

// No two builds of a recipe have the same bytes. In a cluster, all nodes therefore use the first
// node's image of a built-in template, which makes their pools interchangeable.

// syncInterval is how soon a node's pools follow a tag that another node has moved.
const syncInterval = 10 * time.Second

// arch is recorded only in a cluster, where nodes may differ.
func (s *Service) arch() string {
	if s.Cluster == nil {
		return ""
	}
	return s.Cluster.Arch
}

func (s *Service) sharedImage(recipe string) (shared image.Image, err error) {
	encoded, err := s.Cluster.DB.BuiltInImage(s.ctx, recipe)
	if err == nil {
		err = json.Unmarshal([]byte(encoded), &shared)
	}
	return shared, err
}

// shareImage returns the cluster's image of a template, and builds it if there is none yet.
func (s *Service) shareImage(template *builtIn, from model.Source) (image.Image, error) {
	recipe := s.cacheKey(template, from)
	if shared, err := s.sharedImage(recipe); !errors.Is(err, db.ErrNotFound) {
		return shared, err
	}
	made, err := s.buildImage(template, from)
	if err != nil {
		return made, err
	}
	// Another node may have finished meanwhile.
	if shared, err := s.sharedImage(recipe); err == nil {
		return shared, nil
	}
	template.report("Sending the image to the bucket")
	if err := s.Artifacts.Upload(s.ctx, model.MachineSpec{Image: made.Digest}); err != nil {
		return made, err
	}
	encoded, _ := json.Marshal(made) // Strings always encode.
	offer := db.BuiltIn{Recipe: recipe, Series: template.name + " " + s.arch(), Digest: made.Digest, Image: string(encoded)}
	if err := s.Cluster.DB.OfferBuiltIn(s.ctx, offer); err != nil {
		return made, err
	}
	return s.sharedImage(recipe)
}

// followCluster keeps the pools current, and retries the built-in templates that failed in an outage.
func (s *Service) followCluster() {
	wait.Every(s.ctx, syncInterval, func() {
		s.retagMu.Lock()
		s.syncPoolsLocked()
		s.retagMu.Unlock()
		for _, template := range s.recipes {
			if apierr.IsOutage(template.current().Err) {
				s.prepare(template)
			}
		}
	})
}

// Cluster is what the service needs of a node.
type Cluster struct {
	DB   *db.Shared
	Arch string
}
