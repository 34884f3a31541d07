package machine

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/host/capacity"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

func TestAStartDoesNotWaitForRoomForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &Host{reclaimer: &reclaimer{startLock: semaphore.NewWeighted(1)}}
		h.reclaimer.startLock.TryAcquire(1)
		if _, err := h.admit(t.Context(), capacity.Need{}, ForClient); !lacksRoom(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStartsAreAdmittedInTheOrderOfTheirComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &Host{reclaimer: &reclaimer{startLock: semaphore.NewWeighted(1)}}
		admitted := make(chan int)
		for i := range 20 {
			go func() {
				_ = h.reclaimer.admitInOrder(t.Context(), func() error {
					// The later it comes, the sooner it would find room.
					time.Sleep(time.Duration(20-i) * time.Second)
					admitted <- i
					return nil
				})
			}()
			synctest.Wait()
		}
		var order []int
		for range 20 {
			order = append(order, <-admitted)
		}
		if !slices.IsSorted(order) {
			t.Errorf("they were admitted as %v", order)
		}
	})
}

func TestASaveDoesNotQueueBehindTheStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := capacity.NewLedger(func() (total, free capacity.Amount, err error) { return }, 1)
		h := NewHost(Config{Capacity: full, Work: workgroup.New(t.Context())})
		h.reclaimer.startLock.TryAcquire(1)
		err := h.SaveWithRoom(t.Context(), func() error {
			_, err := full.Borrow(t.Context(), 1)
			return err
		})
		if capacity.MemoryLacked(err) == 0 {
			t.Errorf("got %v", err)
		}
	})
}

func TestASaveOnAFullDiskIsRepeatedOnceThoughIdleMachinesKeepComing(t *testing.T) {
	ledger := capacity.NewLedger(func() (total, free capacity.Amount, err error) { return }, 1)
	h := NewHost(Config{Capacity: ledger, Work: workgroup.New(t.Context())})
	var saves, idle int
	h.AddEvictor(func() bool {
		idle--
		return idle >= 0
	})
	err := h.SaveWithRoom(t.Context(), func() error {
		saves++
		if saves == 10 {
			return nil
		}
		idle = 1
		return apierr.New(apierr.NoSpace, "full")
	})
	if saves != 2 || !apierr.Is(err, apierr.NoSpace) {
		t.Errorf("got %v after %d saves", err, saves)
	}
}
