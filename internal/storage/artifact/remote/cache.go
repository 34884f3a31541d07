package remote

import (
	"context"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

func (s *Store) use(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastUsed[name] = time.Now()
}

// WorthCaching chooses which local copies to keep: of those that the bucket still has, the most recently used that fit
// the budget. roots maps each name to its local path.
func (s *Store) WorthCaching(ctx context.Context, roots map[string]string, budget int64) (map[string]bool, error) {
	names, err := s.records.UploadedNames(ctx, slices.Collect(maps.Keys(roots)))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	maps.DeleteFunc(s.lastUsed, func(name string, at time.Time) bool { return roots[name] == "" && time.Since(at) > time.Hour })
	used := maps.Clone(s.lastUsed)
	s.mu.Unlock()

	sizes := map[string]int64{}
	for _, name := range names {
		// A copy that cannot be read is being removed anyway.
		_ = filepath.WalkDir(roots[name], func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			sizes[name] += info.Sys().(*syscall.Stat_t).Blocks * 512
			if used[name].IsZero() {
				used[name] = info.ModTime()
			}
			return nil
		})
	}
	slices.SortFunc(names, func(a, b string) int { return used[b].Compare(used[a]) })
	worth := map[string]bool{}
	for _, name := range names {
		if sizes[name] <= budget {
			worth[name], budget = true, budget-sizes[name]
		}
	}
	return worth, nil
}
