// Package capacity decides whether the host has room for one more machine.
//
// A machine is expected to use its size divided by the overcommit. It is
// admitted if all those shares fit the host's totals, and its own, or what it is
// known to need, fits what is free right now.
package capacity

import (
	"context"
	"sync"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/headroom"
)

const (
	// Code marks a refusal for lack of room.
	Code = "sandbox_capacity_unavailable"
	// SmallDiskCode marks one that no waiting would end.
	SmallDiskCode = "host_disk_too_small"
)

// Amount is memory and disk, in bytes.
type Amount struct{ Memory, Disk int64 }

func (a Amount) plus(b Amount, times int64) Amount {
	return Amount{a.Memory + times*b.Memory, a.Disk + times*b.Disk}
}

var (
	// hostReserve is never given away, so that the server can always delete and pause.
	hostReserve = Amount{Memory: 256 << 20, Disk: headroom.Bytes}
	// leastShare is what an idle machine takes, whatever its size.
	leastShare = Amount{Memory: 32 << 20, Disk: 1 << 20}
)

// Need is what a machine asks of the host.
type Need struct {
	model.Size
	// WholeDisk says that all of its disk's room is taken at its start.
	WholeDisk bool
	// Upfront is what it is known to take at once: the state that it is restored from, and the first room for its disk.
	Upfront Amount
}

// Priority says how close to the host's last room a machine is admitted.
type Priority int

const (
	// Normal is for a client's create or resume.
	Normal Priority = iota
	// Waking is for a sandbox that was saved to make room, and has traffic. It must fit again where it did before.
	Waking
	// Unhurried is for one that has none. It leaves a margin, so that it is not saved again at once.
	Unhurried
	// Spare is for a pool, which also leaves room for one more like it.
	Spare
	// Alone is for saved memory that would not fit at the usual margin even if the host ran nothing else.
	Alone
	// Brief is for a machine that lives only to give up its files. It goes as far as a save may.
	Brief
)

// Measure says what the host has in all, and what of it is free.
type Measure func() (total, free Amount, err error)

// Ledger counts the shares of the machines that were admitted.
type Ledger struct {
	measure    Measure
	overcommit float64

	mu       sync.Mutex
	promised Amount
	// starting is promised to machines that measuring does not show yet.
	starting Amount
	// saving is lent to saves under way.
	saving Amount
	// settled is closed, and replaced, whenever an account falls.
	settled chan struct{}
}

// NewLedger returns an empty ledger. An overcommit of 1 guarantees every machine its whole size.
func NewLedger(measure Measure, overcommit float64) *Ledger {
	return &Ledger{measure: measure, overcommit: overcommit, settled: make(chan struct{})}
}

// Ticket is one machine's share. Each of its functions may be called again.
type Ticket struct {
	// Reserved says that its disk now shows in measurements, and Started that all of it does.
	Reserved, Started func()
	Release           func()
}

// Admit gives a ticket if there is room for the machine. If only starts and saves
// under way are in its way, it waits to see what they really take.
func (l *Ledger) Admit(ctx context.Context, need Need, priority Priority) (ticket Ticket, err error) {
	err = l.await(ctx, func(total, free Amount) (bool, error) {
		if err := l.checkSize(need, total); err != nil {
			return false, err
		}
		promise, take := l.wanted(need, priority, WatermarksOf(total.Memory))
		unpromised := total.plus(l.promised, -1)
		switch unused := free.plus(l.starting, -1).plus(l.saving, -1); {
		case promise.Memory > unpromised.Memory:
			refusal := refuse("memory", promise.Memory, unpromised.Memory, "raise --overcommit")
			if priority == Waking {
				// Others have taken its share since it was saved. Any one that gives way gives some back.
				return false, memoryShortage{refusal, 1}
			}
			return false, refusal
		case promise.Disk > unpromised.Disk:
			return false, refuseDisk(need, promise.Disk, unpromised.Disk)
		case take.Disk > free.Disk:
			return false, refuseDisk(need, take.Disk, free.Disk)
		case take.Memory > free.Memory && l.saving.Memory == 0:
			refusal := refuse("memory", take.Memory, free.Memory, "give the host more")
			return false, memoryShortage{refusal, take.Memory - free.Memory}
		case take.Memory > unused.Memory || take.Disk > unused.Disk:
			return false, nil
		}
		ticket = l.issue(need)
		return true, nil
	})
	return ticket, err
}

// await repeats try, with mu held and a fresh measurement, until it is done or fails.
func (l *Ledger) await(ctx context.Context, try func(total, free Amount) (done bool, err error)) error {
	for {
		// Taken first, so that nothing settles unseen after the measurement.
		l.mu.Lock()
		settled := l.settled
		l.mu.Unlock()
		total, free, err := l.measure()
		if err != nil {
			return err
		}
		l.mu.Lock()
		done, err := try(total, free)
		l.mu.Unlock()
		if done || err != nil {
			return err
		}
		select {
		case <-settled:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (l *Ledger) checkSize(need Need, total Amount) error {
	if need.MemoryBytes() > total.Memory {
		return apierr.New(apierr.Invalid, "memoryMB is %d, and this host has %d MB in all", need.MemoryMB, total.Memory>>20)
	}
	if l.Share(need).Disk > total.Disk {
		return apierr.New(apierr.Invalid, "diskSizeMB is %d, which would take %d MB, and this host's disk has %d MB in all",
			need.DiskMB, l.Share(need).Disk>>20, total.Disk>>20).WithCode(SmallDiskCode)
	}
	return nil
}

// wanted is what must be unpromised, and what must be free, with the margins.
func (l *Ledger) wanted(need Need, priority Priority, marks Watermarks) (promise, take Amount) {
	share := l.Share(need)
	promise = hostReserve.plus(share, 1)
	take = Amount{Memory: marks.Low, Disk: hostReserve.Disk}.plus(l.firstUse(need), 1)
	switch priority {
	case Waking:
		take.Memory -= marks.Low / 4
	case Unhurried:
		take.Memory += marks.Low / 4
	case Spare:
		promise, take = promise.plus(share, 1), take.plus(share, 1)
		take.Memory += marks.Low / 2
	case Alone:
		take.Memory -= marks.Low - marks.Critical
	case Brief:
		take.Memory -= marks.ForSaves(marks.Low)
	}
	return promise, take
}

// FreeMemoryWanted is how much must be free for a machine to be admitted.
func (l *Ledger) FreeMemoryWanted(need Need, priority Priority, marks Watermarks) int64 {
	_, take := l.wanted(need, priority, marks)
	return take.Memory
}

// firstUse is what a machine is expected to have taken once it has started.
func (l *Ledger) firstUse(need Need) Amount {
	share := l.Share(need)
	return Amount{Memory: max(share.Memory, need.Upfront.Memory), Disk: max(share.Disk, need.Upfront.Disk)}
}

func refuseDisk(need Need, wanted, left int64) error {
	if need.WholeDisk {
		return refuse("disk", wanted, left, "leave out --reserve-disks")
	}
	return refuse("disk", wanted, left, "raise --overcommit")
}

func refuse(resource string, wanted, left int64, lastResort string) error {
	return apierr.New(apierr.Unavailable,
		"no room for another sandbox: it needs %d MB of %s and the host has %d MB to give; kill a sandbox, ask for a smaller one, or %s",
		wanted>>20, resource, max(left, 0)>>20, lastResort).WithCode(Code)
}

// Room is how the host stands.
type Room struct {
	Total, Free, Promised Amount
	// Saving is the memory that is lent to saves under way.
	Saving int64
	// Largest is the most memory that a further machine could have.
	Largest int64
}

// Room measures it.
func (l *Ledger) Room() (room Room, err error) {
	room.Total, room.Free, err = l.measure()
	l.mu.Lock()
	defer l.mu.Unlock()
	room.Promised, room.Saving = l.promised, l.saving.Memory
	unpromised := room.Total.Memory - l.promised.Memory - hostReserve.Memory
	unused := room.Free.Memory - l.starting.Memory - WatermarksOf(room.Total.Memory).Low
	if left := min(unpromised, unused); left >= leastShare.Memory {
		room.Largest = int64(min(float64(left)*l.overcommit, float64(room.Total.Memory)))
	}
	return room, err
}

// Adopt gives a ticket for a machine that already runs.
func (l *Ledger) Adopt(need Need) Ticket {
	l.mu.Lock()
	ticket := l.issue(need)
	l.mu.Unlock()
	ticket.Started()
	return ticket
}

// Share is what a machine is expected to use.
func (l *Ledger) Share(need Need) Amount {
	share := Amount{
		Memory: max(int64(float64(need.MemoryBytes())/l.overcommit), leastShare.Memory),
		Disk:   max(int64(float64(need.DiskBytes())/l.overcommit), leastShare.Disk),
	}
	if need.WholeDisk {
		share.Disk = need.DiskBytes()
	}
	return share
}

// issue needs l.mu held.
func (l *Ledger) issue(need Need) Ticket {
	first := l.firstUse(need)
	diskShows, memoryShows := l.charge(&l.starting, Amount{Disk: first.Disk}), l.charge(&l.starting, Amount{Memory: first.Memory})
	started, release := func() { diskShows(); memoryShows() }, l.charge(&l.promised, l.Share(need))
	return Ticket{Reserved: diskShows, Started: started, Release: func() { started(); release() }}
}

// charge needs l.mu held, and undo needs it free.
func (l *Ledger) charge(account *Amount, amount Amount) (undo func()) {
	*account = account.plus(amount, 1)
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		*account = account.plus(amount, -1)
		close(l.settled)
		l.settled = make(chan struct{})
	})
}
