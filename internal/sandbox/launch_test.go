package sandbox

import (
	"errors"
	"strings"
	"testing"

	"cubby/internal/fault"
	"cubby/internal/sandbox/capacity"
)

func TestAStartOnAFullDiskNamesNoFileOfTheHost(t *testing.T) {
	full := func() (total, free capacity.Amount, err error) { return }
	m := &Manager{Config: Config{Capacity: capacity.NewLedger(full, 1)}}
	err := m.blameFullDisk(errors.New("write /var/lib/cubby/machines/x/state.json: failed"))
	if !fault.Is(err, fault.NoSpace) || strings.Contains(err.Error(), "/var") {
		t.Errorf("got %v", err)
	}
}
