package capacity

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const gigabyte = 1 << 30

func host(total, free Amount) Measure {
	return func() (Amount, Amount, error) { return total, free, nil }
}

// atOnce is a context that ends any wait.
func atOnce() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

var (
	usual     = Need{Size: model.Size{MemoryMB: 1024, DiskMB: 10240}}
	largeHost = Amount{64 * gigabyte, 1000 * gigabyte}
	low       = WatermarksOf(largeHost.Memory).Low
)

func TestMeasuredFreeCapacityCounts(t *testing.T) {
	for resource, free := range map[string]Amount{
		"memory": {low + gigabyte*3/4, largeHost.Disk}, "disk": {largeHost.Memory, 10 * gigabyte},
	} {
		_, err := NewLedger(host(largeHost, free), 1).Admit(atOnce(), usual, ForClient)
		if !apierr.Is(err, apierr.Unavailable) || !strings.Contains(err.Error(), resource) {
			t.Errorf("with little %s: %v", resource, err)
		}
		ledger := NewLedger(host(largeHost, free), 2)
		first, err := ledger.Admit(atOnce(), usual, ForClient)
		if err != nil {
			t.Fatalf("with little %s and an overcommit: %v", resource, err)
		}
		if _, err := ledger.Admit(atOnce(), usual, ForClient); err == nil {
			t.Errorf("two starting machines were given the same %s", resource)
		}
		first.Started()
		if _, err := ledger.Admit(atOnce(), usual, ForClient); err != nil {
			t.Errorf("a started machine that measuring shows to be small still counts in full: %v", err)
		}
	}
}

func TestABurstIsNotRejectedForCapacityThatItWillNotUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger := NewLedger(host(largeHost, Amount{largeHost.Memory, 30 * gigabyte}), 20)
		var burst sync.WaitGroup
		for range 150 {
			burst.Go(func() {
				ticket, err := ledger.Admit(t.Context(), usual, ForClient)
				if err != nil {
					t.Error(err)
					return
				}
				time.Sleep(time.Second)
				ticket.Started()
			})
		}
		burst.Wait()
	})
}

func TestSavedMemoryCountsInFull(t *testing.T) {
	ledger, need := NewLedger(host(largeHost, Amount{low + 500<<20, largeHost.Disk}), 20), usual
	need.Upfront.Memory = 800 << 20
	if _, err := ledger.Admit(atOnce(), need, ForClient); !apierr.Is(err, apierr.Unavailable) || MemoryLacked(err) != 300<<20 {
		t.Errorf("it lacks %d MB: %v", MemoryLacked(err)>>20, err)
	}
}

func TestOthersGiveWayWhenTheyHaveTakenASavedSandboxsShare(t *testing.T) {
	small := Amount{1536 << 20, largeHost.Disk}
	ledger := NewLedger(host(small, small), 1)
	ledger.Adopt(usual)
	for purpose, givesWay := range map[Purpose]bool{ForClient: false, ForTraffic: true} {
		if _, err := ledger.Admit(atOnce(), usual, purpose); err == nil || (MemoryLacked(err) > 0) != givesWay {
			t.Errorf("purpose %d gave %v", purpose, err)
		}
	}
}

func TestSavesTakeTurnsWithTheFreeMemory(t *testing.T) {
	ledger := NewLedger(host(largeHost, Amount{2 * gigabyte, largeHost.Disk}), 20)
	if _, err := ledger.Borrow(atOnce(), 2*gigabyte); !apierr.Is(err, apierr.Unavailable) || MemoryLacked(err) == 0 {
		t.Errorf("a save that cannot fit gave %v", err)
	}
	release, err := ledger.Borrow(atOnce(), gigabyte)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ledger.Borrow(atOnce(), gigabyte); !errors.Is(err, context.Canceled) {
		t.Errorf("a second save did not wait: %v", err)
	}
	go release()
	if _, err := ledger.Borrow(t.Context(), gigabyte); err != nil {
		t.Error(err)
	}
}

func TestAReservedDiskCountsOnce(t *testing.T) {
	total := Amount{64 * gigabyte, 100 * gigabyte}
	free := Amount{total.Memory, 25 * gigabyte}
	ledger := NewLedger(func() (Amount, Amount, error) { return total, free, nil }, 20)
	need := Need{Size: model.Size{MemoryMB: 1024, DiskMB: 10240}, WholeDisk: true}
	for range 2 {
		ticket, err := ledger.Admit(atOnce(), need, ForClient)
		if err != nil {
			t.Fatal(err)
		}
		free.Disk -= need.DiskBytes()
		ticket.Reserved()
	}
	if _, err := ledger.Admit(atOnce(), need, ForClient); !apierr.Is(err, apierr.Unavailable) {
		t.Errorf("a third disk gave %v", err)
	}
}

func TestCommitmentsNeverExceedTheHost(t *testing.T) {
	total := Amount{8 * gigabyte, 100 * gigabyte}
	rapid.Check(t, func(t *rapid.T) {
		ledger := NewLedger(host(total, total), 1)
		var tickets []Ticket
		var sizes []int64
		var held int64
		t.Repeat(map[string]func(*rapid.T){
			"admit": func(t *rapid.T) {
				size := model.Size{MemoryMB: rapid.IntRange(128, 4096).Draw(t, "memory"), DiskMB: 16}
				ticket, err := ledger.Admit(atOnce(), Need{Size: size}, ForClient)
				if fits := held+size.MemoryBytes()+hostReserve.Memory <= total.Memory; fits != (err == nil) {
					t.Fatalf("with %d held, %d MB gave %v", held>>20, size.MemoryMB, err)
				}
				if err == nil {
					ticket.Started()
					tickets, sizes, held = append(tickets, ticket), append(sizes, size.MemoryBytes()), held+size.MemoryBytes()
				}
			},
			"release": func(t *rapid.T) {
				if len(tickets) == 0 {
					return
				}
				i := rapid.IntRange(0, len(tickets)-1).Draw(t, "which")
				tickets[i].Release()
				held, sizes[i] = held-sizes[i], 0
			},
		})
	})
}
