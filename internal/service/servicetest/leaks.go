package servicetest

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/storage/db"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
)

// checkForLeaks ends every sandbox and pool, stops the server, and reports whatever it still holds.
func (s *Server) checkForLeaks() {
	if s.Stack == nil {
		s.Start()
	}
	defer s.Abort()
	s.endEverything()
	// Pools and unrecorded snapshots are removed in the background.
	for range 200 {
		if len(s.Pools.Counts()) == 0 && len(s.unrecordedSnapshots()) == 0 {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	s.Manager.Close()

	if machines, _ := s.Fake.List(); len(machines) > 0 || !s.Host.IsEmpty() {
		s.t.Errorf("machines are left: %v", machines)
	}
	if room, _ := s.Capacity.Room(); room.Committed != (capacity.Amount{}) || room.Saving != 0 {
		s.t.Errorf("capacity is still held: %+v", room)
	}
	if snapshots := s.unrecordedSnapshots(); len(snapshots) > 0 {
		s.t.Errorf("snapshots that no record names are left: %v", snapshots)
	}
	s.unpinImage()
	// With nothing recorded, what a collection keeps is pinned or cached.
	kept, err := s.Snapshots.Collect(func() (map[string]bool, error) { return map[string]bool{}, nil })
	s.must(err)
	for name := range kept {
		if name != s.Snapshots.Binary && !s.Snapshots.IsCache(name) {
			s.t.Errorf("%q is still pinned", name)
		}
	}
}

func (s *Server) endEverything() {
	ctx := context.Background()
	projects, err := s.DB.Projects(ctx)
	s.must(err)
	for _, project := range projects {
		records, _, err := s.DB.Sandboxes(ctx, db.SandboxFilter{Project: project.Name}, db.Page{})
		s.must(err)
		for _, record := range records {
			if err := s.Manager.Kill(ctx, record.Project, record.ID); !apierr.Is(err, apierr.NotFound) {
				s.must(err)
			}
		}
	}
	for _, pool := range s.Pools.Counts() {
		s.Pools.Drop(pool.BuildID)
	}
}

func (s *Server) unrecordedSnapshots() (ids []string) {
	recorded, err := s.DB.Referenced(context.Background())
	s.must(err)
	entries, err := os.ReadDir(filepath.Join(s.Dir, snapstore.SnapshotsDir))
	s.must(err)
	for _, entry := range entries {
		if id := entry.Name(); !recorded[id] && !s.Snapshots.IsCache(id) {
			ids = append(ids, id)
		}
	}
	return ids
}
