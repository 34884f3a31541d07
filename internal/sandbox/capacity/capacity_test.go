package capacity

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"cubby/internal/fault"
	"cubby/internal/runtime"
)

const gigabyte = 1 << 30

func host(total, free Amount) Measure {
	return func() (Amount, Amount, error) { return total, free, nil }
}

func TestMeasuredRoomCounts(t *testing.T) {
	size, total := Need{Size: runtime.Size{MemoryMB: 1024, DiskMB: 10240}}, Amount{64 * gigabyte, 1000 * gigabyte}
	for resource, free := range map[string]Amount{"memory": {gigabyte, total.Disk}, "disk": {total.Memory, 10 * gigabyte}} {
		if _, err := NewLedger(host(total, free), 1).Admit(size, 0); !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), resource) {
			t.Errorf("with little %s: %v", resource, err)
		}
		ledger := NewLedger(host(total, free), 2)
		first, err := ledger.Admit(size, 0)
		if err != nil {
			t.Fatalf("with little %s and an overcommit: %v", resource, err)
		}
		if _, err := ledger.Admit(size, 0); err == nil {
			t.Errorf("two starting machines were given the same %s", resource)
		}
		first.Started()
		if _, err := ledger.Admit(size, 0); err != nil {
			t.Errorf("a started machine that measuring shows to be small still counts in full: %v", err)
		}
	}
}

func TestAReservedDiskCountsOnce(t *testing.T) {
	total := Amount{64 * gigabyte, 100 * gigabyte}
	free := Amount{total.Memory, 25 * gigabyte}
	ledger := NewLedger(func() (Amount, Amount, error) { return total, free, nil }, 20)
	need := Need{Size: runtime.Size{MemoryMB: 1024, DiskMB: 10240}, WholeDisk: true}
	for range 2 {
		ticket, err := ledger.Admit(need, 0)
		if err != nil {
			t.Fatal(err)
		}
		free.Disk -= need.DiskBytes()
		ticket.Reserved()
	}
	if _, err := ledger.Admit(need, 0); !fault.Is(err, fault.Unavailable) {
		t.Errorf("a third disk gave %v", err)
	}
}

func TestPromisesNeverPassTheHost(t *testing.T) {
	total := Amount{8 * gigabyte, 100 * gigabyte}
	rapid.Check(t, func(t *rapid.T) {
		ledger := NewLedger(host(total, total), 1)
		var tickets []Ticket
		var sizes []int64
		var held int64
		t.Repeat(map[string]func(*rapid.T){
			"admit": func(t *rapid.T) {
				size := runtime.Size{MemoryMB: rapid.IntRange(128, 4096).Draw(t, "memory"), DiskMB: 16}
				ticket, err := ledger.Admit(Need{Size: size}, 0)
				if fits := held+size.MemoryBytes()+hostReserve.Memory <= total.Memory; fits != (err == nil) {
					t.Fatalf("with %d held, %d MB gave %v", held>>20, size.MemoryMB, err)
				}
				if err == nil {
					tickets, sizes, held = append(tickets, ticket), append(sizes, size.MemoryBytes()), held+size.MemoryBytes()
				}
			},
			"release": func(t *rapid.T) {
				if len(tickets) == 0 {
					t.Skip("none yet")
				}
				i := rapid.IntRange(0, len(tickets)-1).Draw(t, "which")
				tickets[i].Release()
				held, sizes[i] = held-sizes[i], 0
			},
		})
	})
}
