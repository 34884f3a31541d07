// Package capacity is admission control: it decides whether the host has the memory and disk for one more machine.
//
// A machine's share is its size divided by the overcommit ratio. A machine is admitted if all shares
// fit the host's totals, and its own share, or what it is known to need, fits what is free right now.
package capacity

import (
	"context"
	"sync"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/headroom"
)

const (
	// Code marks an error for lack of capacity.
	Code = "sandbox_capacity_unavailable"
	// SmallDiskCode marks an error for a disk that would not fit even on an empty host.
	SmallDiskCode = "host_disk_too_small"
)

// Amount is memory and disk, in bytes.
type Amount struct{ Memory, Disk int64 }

func (a Amount) plus(b Amount, times int64) Amount {
	return Amount{a.Memory + times*b.Memory, a.Disk + times*b.Disk}
}

var (
	// hostReserve is never committed, so that the server can always delete and pause.
	hostReserve = Amount{Memory: 256 << 20, Disk: headroom.Bytes}
	// minShare is what an idle machine uses, whatever its size.
	minShare = Amount{Memory: 32 << 20, Disk: 1 << 20}
)

// Need is what a machine asks of the host.
type Need struct {
	model.Size
	// WholeDisk means that the whole disk is preallocated at the start.
	WholeDisk bool
	// Upfront is what the machine is known to use at once: the state that it
	// is restored from, and its disk's first reservation.
	Upfront Amount
}

// Purpose says who waits for a machine, which decides how much of the host's last room it may take.
type Purpose int

const (
	// ForClient is a create or a resume that a client asked for.
	ForClient Purpose = iota
	// ForTraffic resumes a suspended sandbox that has a request waiting. It must fit again where it did before.
	ForTraffic
	// ForBackgroundResume resumes one that has none. It leaves a margin, so that the sandbox is not saved again at once.
	ForBackgroundResume
	// ForPool is a refill, or a build that nobody waits for. It must leave capacity for one more machine like it.
	ForPool
	// ForSoleUse restores memory that would not fit at the usual margin even if the host ran nothing else.
	ForSoleUse
	// ForFiles restores memory only to save the files in it. It may use as much memory as a save.
	ForFiles
)

type Measure func() (total, free Amount, err error)

// Ledger counts the shares of the machines that were admitted.
type Ledger struct {
	measure    Measure
	overcommit float64

	mu        sync.Mutex
	committed Amount
	// starting is committed to machines whose use does not show in measurements yet.
	starting Amount
	// saving is lent to saves in progress.
	saving Amount
	// settled is closed, and replaced, whenever one of the amounts above falls.
	settled chan struct{}
}

// NewLedger returns an empty ledger. An overcommit of 1 guarantees every machine its whole size.
func NewLedger(measure Measure, overcommit float64) *Ledger {
	return &Ledger{measure: measure, overcommit: overcommit, settled: make(chan struct{})}
}

// Ticket is one machine's share. Each of its functions is idempotent.
type Ticket struct {
	// Call Reserved once the machine's disk shows in measurements, and Started once its memory does too.
	Reserved, Started func()
	Release           func()
}

// Admit returns a ticket if the host has capacity for the machine. If only starts
// and saves in progress are in the way, it waits to see what they really use.
func (l *Ledger) Admit(ctx context.Context, need Need, purpose Purpose) (ticket Ticket, err error) {
	err = l.await(ctx, func(total, free Amount) (bool, error) {
		if err := l.checkSize(need, total); err != nil {
			return false, err
		}
		commit, use := l.required(need, purpose, WatermarksOf(total.Memory))
		uncommitted := total.plus(l.committed, -1)
		unused := free.plus(l.starting, -1).plus(l.saving, -1)
		switch {
		case commit.Memory > uncommitted.Memory:
			return false, overcommitted(purpose, noCapacity("memory", commit.Memory, uncommitted.Memory, "raise --overcommit"))
		case commit.Disk > uncommitted.Disk:
			return false, overcommitted(purpose, noDiskCapacity(need, commit.Disk, uncommitted.Disk))
		case use.Disk > free.Disk:
			return false, noDiskCapacity(need, use.Disk, free.Disk)
		case use.Memory > free.Memory && l.saving.Memory == 0:
			cause := noCapacity("memory", use.Memory, free.Memory, "give the host more")
			return false, memoryShortage{cause, use.Memory - free.Memory}
		case use.Memory > unused.Memory || use.Disk > unused.Disk:
			return false, nil
		}
		ticket = l.issueLocked(need)
		return true, nil
	})
	return ticket, err
}

// overcommitted lets a suspended sandbox with traffic displace another. Other machines have
// taken its share since it was saved, and swapping out any of them frees some.
func overcommitted(purpose Purpose, cause error) error {
	if purpose == ForTraffic {
		return memoryShortage{cause, 1}
	}
	return cause
}

// await repeats try, with mu held and a fresh measurement, until it is done or fails.
func (l *Ledger) await(ctx context.Context, try func(total, free Amount) (done bool, err error)) error {
	for {
		// Read the channel first, so that no change after the measurement is missed.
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

// required returns what must be uncommitted, and what must be free, including the purpose's margins.
func (l *Ledger) required(need Need, purpose Purpose, marks Watermarks) (commit, use Amount) {
	share := l.Share(need)
	commit = hostReserve.plus(share, 1)
	use = Amount{Memory: marks.Low, Disk: hostReserve.Disk}.plus(l.firstUse(need), 1)
	switch purpose {
	case ForTraffic:
		use.Memory -= marks.Low / 4
	case ForBackgroundResume:
		use.Memory += marks.Low / 4
	case ForPool:
		commit, use = commit.plus(share, 1), use.plus(share, 1)
		use.Memory += marks.Low / 2
	case ForSoleUse:
		use.Memory -= marks.Low - marks.Critical
	case ForFiles:
		use.Memory -= marks.ForSaves(marks.Low)
	}
	return commit, use
}

// FreeMemoryWanted returns how much memory must be free for a machine to be admitted.
func (l *Ledger) FreeMemoryWanted(need Need, purpose Purpose, marks Watermarks) int64 {
	_, use := l.required(need, purpose, marks)
	return use.Memory
}

// firstUse is what a machine is expected to have taken once it has started.
func (l *Ledger) firstUse(need Need) Amount {
	share := l.Share(need)
	return Amount{Memory: max(share.Memory, need.Upfront.Memory), Disk: max(share.Disk, need.Upfront.Disk)}
}

func noDiskCapacity(need Need, required, left int64) error {
	if need.WholeDisk {
		return noCapacity("disk", required, left, "leave out --reserve-disks")
	}
	return noCapacity("disk", required, left, "raise --overcommit")
}

func noCapacity(resource string, required, left int64, lastResort string) error {
	return apierr.New(apierr.Unavailable,
		"no room for another sandbox: it needs %d MB of %s and the host has %d MB to give; kill a sandbox, "+
			"ask for a smaller one, or %s",
		required>>20, resource, max(left, 0)>>20, lastResort).WithCode(Code)
}

// Room is the host's capacity at one moment.
type Room struct {
	Total, Free, Committed Amount
	// Saving is the memory that is lent to saves in progress.
	Saving int64
	// Largest is the most memory that a further machine could have.
	Largest int64
}

// Room measures the host, and adds the ledger's amounts.
func (l *Ledger) Room() (room Room, err error) {
	room.Total, room.Free, err = l.measure()
	l.mu.Lock()
	defer l.mu.Unlock()
	room.Committed, room.Saving = l.committed, l.saving.Memory
	uncommitted := room.Total.Memory - l.committed.Memory - hostReserve.Memory
	unused := room.Free.Memory - l.starting.Memory - WatermarksOf(room.Total.Memory).Low
	if left := min(uncommitted, unused); left >= minShare.Memory {
		room.Largest = int64(min(float64(left)*l.overcommit, float64(room.Total.Memory)))
	}
	return room, err
}

// Adopt returns a ticket for a machine that already runs.
func (l *Ledger) Adopt(need Need) Ticket {
	l.mu.Lock()
	ticket := l.issueLocked(need)
	l.mu.Unlock()
	ticket.Started()
	return ticket
}

// Share is what a machine is expected to use.
func (l *Ledger) Share(need Need) Amount {
	share := Amount{
		Memory: max(int64(float64(need.MemoryBytes())/l.overcommit), minShare.Memory),
		Disk:   max(int64(float64(need.DiskBytes())/l.overcommit), minShare.Disk),
	}
	if need.WholeDisk {
		share.Disk = need.DiskBytes()
	}
	return share
}

func (l *Ledger) issueLocked(need Need) Ticket {
	first := l.firstUse(need)
	diskShows := l.chargeLocked(&l.starting, Amount{Disk: first.Disk})
	memoryShows := l.chargeLocked(&l.starting, Amount{Memory: first.Memory})
	started, release := func() { diskShows(); memoryShows() }, l.chargeLocked(&l.committed, l.Share(need))
	return Ticket{Reserved: diskShows, Started: started, Release: func() { started(); release() }}
}

// chargeLocked adds amount to account. undo must be called without l.mu.
func (l *Ledger) chargeLocked(account *Amount, amount Amount) (undo func()) {
	*account = account.plus(amount, 1)
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		*account = account.plus(amount, -1)
		close(l.settled)
		l.settled = make(chan struct{})
	})
}
