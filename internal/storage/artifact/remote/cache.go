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

func (d *Store) use(name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastUsed[name] = time.Now()
}

// WorthCaching chooses among this node's copies, whose roots it is given by
// name: of those that the bucket still has, the last used that fit the budget.
func (d *Store) WorthCaching(ctx context.Context, roots map[string]string, budget int64) (map[string]bool, error) {
	names, err := d.records.KeptNames(ctx, slices.Collect(maps.Keys(roots)))
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	maps.DeleteFunc(d.lastUsed, func(name string, at time.Time) bool { return roots[name] == "" && time.Since(at) > time.Hour })
	used := maps.Clone(d.lastUsed)
	d.mu.Unlock()

	sizes := map[string]int64{}
	for _, name := range names {
		// What cannot be read is going anyway.
		_ = filepath.WalkDir(roots[name], func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			if sizes[name] += info.Sys().(*syscall.Stat_t).Blocks * 512; used[name].IsZero() {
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
