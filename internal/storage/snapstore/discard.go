package snapstore

import "os"

// Discard deletes a snapshot that no record ever named, even during a hold. If that fails, Collect tries again.
func (v *Store) Discard(id string) {
	if id != "" {
		_ = os.RemoveAll(v.Path(id))
		v.verified.forget(id)
	}
}
