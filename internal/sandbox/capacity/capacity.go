// Package capacity decides whether the host has room for one more machine.
//
// A machine is expected to use its size divided by the overcommit. It is
// admitted if all those shares fit the host's totals, and its own fits what is
// free right now.
package capacity

import (
	"sync"

	"cubby/internal/fault"
	"cubby/internal/headroom"
	"cubby/internal/runtime"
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
	runtime.Size
	// WholeDisk says that all of its disk's room is taken at its start.
	WholeDisk bool
}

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
}

// NewLedger returns an empty ledger. An overcommit of 1 guarantees every machine its whole size.
func NewLedger(measure Measure, overcommit float64) *Ledger {
	return &Ledger{measure: measure, overcommit: overcommit}
}

// Ticket is one machine's share. Each of its functions may be called again.
type Ticket struct {
	// Reserved says that its disk now shows in measurements, and Started that all of it does.
	Reserved, Started func()
	Release           func()
}

// Admit gives a ticket if there is room for the machine and for spare more like it.
func (l *Ledger) Admit(need Need, spare int) (Ticket, error) {
	total, free, err := l.measure()
	if err != nil {
		return Ticket{}, err
	}
	if need.MemoryBytes() > total.Memory {
		return Ticket{}, fault.New(fault.Invalid, "memoryMB is %d, and this host has %d MB in all", need.MemoryMB, total.Memory>>20)
	}
	if l.Share(need).Disk > total.Disk {
		return Ticket{}, fault.New(fault.Invalid, "diskSizeMB is %d, which would take %d MB, and this host's disk has %d MB in all",
			need.DiskMB, l.Share(need).Disk>>20, total.Disk>>20).WithCode(SmallDiskCode)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	wanted := hostReserve.plus(l.Share(need), int64(1+spare))
	unpromised, unused := total.plus(l.promised, -1), free.plus(l.starting, -1)
	for _, resource := range []struct {
		name         string
		wanted, left int64
	}{
		{"memory", wanted.Memory, min(unpromised.Memory, unused.Memory)},
		{"disk", wanted.Disk, min(unpromised.Disk, unused.Disk)},
	} {
		if resource.wanted > resource.left {
			lastResort := "raise --overcommit"
			if need.WholeDisk && resource.name == "disk" {
				lastResort = "leave out --reserve-disks"
			}
			return Ticket{}, fault.New(fault.Unavailable,
				"no room for another sandbox: it needs %d MB of %s and the host has %d MB to give; kill a sandbox, ask for a smaller one, or %s",
				resource.wanted>>20, resource.name, max(resource.left, 0)>>20, lastResort).WithCode(Code)
		}
	}
	return l.issue(need), nil
}

// Room is how the host stands.
type Room struct {
	Total, Free, Promised Amount
	// Largest is the most memory that a further machine could have.
	Largest int64
}

// Room measures it.
func (l *Ledger) Room() (room Room, err error) {
	room.Total, room.Free, err = l.measure()
	l.mu.Lock()
	defer l.mu.Unlock()
	room.Promised = l.promised
	if left := min(room.Total.Memory-l.promised.Memory, room.Free.Memory-l.starting.Memory) - hostReserve.Memory; left >= leastShare.Memory {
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
	share := l.Share(need)
	charge := func(account *Amount, amount Amount) func() {
		*account = account.plus(amount, 1)
		return sync.OnceFunc(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			*account = account.plus(amount, -1)
		})
	}
	diskShows, memoryShows := charge(&l.starting, Amount{Disk: share.Disk}), charge(&l.starting, Amount{Memory: share.Memory})
	started, release := func() { diskShows(); memoryShows() }, charge(&l.promised, share)
	return Ticket{Reserved: diskShows, Started: started, Release: func() { started(); release() }}
}
