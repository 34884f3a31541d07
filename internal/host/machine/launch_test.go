package machine

import (
	"errors"
	"strings"
	"testing"

	"cubby/internal/host/capacity"
	"cubby/internal/util/apierr"
	"cubby/internal/util/headroom"
)

func TestAStartOnAFullDiskNamesNoFileOfTheHost(t *testing.T) {
	full := func() (total, free capacity.Amount, err error) { return }
	h := &Host{config: Config{Capacity: capacity.NewLedger(full, 1)}}
	err := h.blameFullDisk(errors.New("write /var/lib/cubby/machines/x/state.json: failed"))
	if !apierr.Is(err, apierr.NoSpace) || strings.Contains(err.Error(), "/var") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedStartIsBlamedOnADiskThatHasOnlyItsHeadroomLeft(t *testing.T) {
	for free, blamed := range map[int64]bool{headroom.Bytes - 1: true, headroom.Bytes: false} {
		measure := func() (_, _ capacity.Amount, _ error) { return capacity.Amount{}, capacity.Amount{Disk: free}, nil }
		h := &Host{config: Config{Capacity: capacity.NewLedger(measure, 1)}}
		if err := h.blameFullDisk(errors.New("the kernel died")); apierr.Is(err, apierr.NoSpace) != blamed {
			t.Errorf("with %d bytes free: %v", free, err)
		}
	}
}
