package sandbox

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/sandbox/capacity"
)

func TestAStartDoesNotWaitForRoomForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Manager{roomLock: semaphore.NewWeighted(1)}
		m.roomLock.TryAcquire(1)
		if _, err := m.admit(t.Context(), capacity.Need{}, forClient); !lacksRoom(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestStartsAreAdmittedInTheOrderOfTheirComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Manager{roomLock: semaphore.NewWeighted(1)}
		admitted := make(chan int)
		for i := range 20 {
			go func() {
				_ = m.admitInOrder(t.Context(), func() error {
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
		full := func() (total, free capacity.Amount, err error) { return }
		m := &Manager{Config: Config{Capacity: capacity.NewLedger(full, 1)}, ctx: t.Context(), roomLock: semaphore.NewWeighted(1)}
		m.pools = newPools(m)
		m.roomLock.TryAcquire(1)
		err := m.saveWithRoom(t.Context(), func() error {
			_, err := m.Capacity.Borrow(t.Context(), 1)
			return err
		})
		if capacity.MemoryLacked(err) == 0 {
			t.Errorf("got %v", err)
		}
	})
}
