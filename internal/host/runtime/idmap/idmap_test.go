package idmap_test

import (
	"math"
	"testing"

	"cubby/internal/host/runtime/idmap"
)

func TestRangesDoNotOverlap(t *testing.T) {
	last, number := max(idmap.VMM, idmap.FileServer), 0
	for ; ; number++ {
		ids, err := idmap.Nth(number)
		if err != nil {
			break
		}
		// Many programs take an id for a signed number.
		if ids < last+idmap.Size || ids+idmap.Size > math.MaxInt32 {
			t.Fatalf("range %d is %#x, after %#x", number, ids, last)
		}
		last = ids
	}
	if number != 4092 {
		t.Errorf("there are %d ranges", number)
	}
}
