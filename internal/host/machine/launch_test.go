package machine

import (
	"errors"
	"strings"
	"testing"

	"cubby/internal/host/capacity"
	"cubby/internal/util/apierr"
)

func TestAStartOnAFullDiskNamesNoFileOfTheHost(t *testing.T) {
	full := func() (total, free capacity.Amount, err error) { return }
	h := &Host{config: Config{Capacity: capacity.NewLedger(full, 1)}}
	err := h.blameFullDisk(errors.New("write /var/lib/cubby/machines/x/state.json: failed"))
	if !apierr.Is(err, apierr.NoSpace) || strings.Contains(err.Error(), "/var") {
		t.Errorf("got %v", err)
	}
}
