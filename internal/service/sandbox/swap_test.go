package sandbox

import (
	"testing"
	"testing/synctest"

	"cubby/internal/host/capacity"
)

func TestAStartDoesNotWaitForRoomForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := new(Manager)
		m.locks.tryLock(roomLock)
		if _, err := m.admit(t.Context(), capacity.Need{}, forClient); !lacksRoom(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAStartDoesNotTakeTheRoomThatIsBeingMadeForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := new(Manager)
		roomIsMade, _ := m.locks.tryLock(roomLock)
		admitted := make(chan struct{})
		go func() {
			_ = m.startWithRoom(t.Context(), unused, func() error { close(admitted); return nil })
		}()
		synctest.Wait()
		select {
		case <-admitted:
			t.Error("it jumped the queue")
		default:
		}
		roomIsMade()
		<-admitted
	})
}
