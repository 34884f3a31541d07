package snapstore

import (
	"testing"
	"testing/synctest"
)

func TestGarbageCollectionBlocksOnlyWhatItRemoves(t *testing.T) {
	v := open(t)
	for _, id := range []string{"wanted meanwhile", "garbage"} {
		must(t, v.Write(id, Options{}, saving([]byte(id))))
	}
	// A start pins its snapshot while the records are being read, and does not wait for them.
	_, err := v.Collect(func() (map[string]bool, error) {
		v.Pin("wanted meanwhile")
		return map[string]bool{}, nil
	})
	must(t, err)
	if !exists(v.Path("wanted meanwhile")) || exists(v.Path("garbage")) {
		t.Fatal("the wrong snapshot was collected")
	}

	synctest.Test(t, func(t *testing.T) {
		pinned := make(chan struct{})
		must(t, v.UnlessPinned("going", func() error {
			v.Pin("another")
			go func() { v.Pin("going"); close(pinned) }()
			synctest.Wait()
			select {
			case <-pinned:
				t.Error("a snapshot was pinned while it was half removed")
			default:
			}
			return nil
		}))
		<-pinned
	})
}
