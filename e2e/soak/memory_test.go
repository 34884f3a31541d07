//go:build soak

package soak

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/sandbox/capacity"
	"cubby/internal/wire/rest"
)

// hostMemoryMB is the limit on the server with all its sandboxes. It is little more than the clients are promised.
func hostMemoryMB() int { return 1024 + 56**clients }

// withShortMemory has another program take the server's memory, a little past the low watermark at each step.
func (f *faults) withShortMemory(steps int, meanwhile func()) {
	defer f.shortMemory.begin()()
	f.record("memory taken")
	marks := capacity.WatermarksOf(int64(hostMemoryMB()) << 20)
	for range steps {
		left := marks.Low - f.dice.Int64N(marks.Low-marks.Critical*3/4)
		// In pieces, since the sandboxes take memory meanwhile.
		for {
			piece := min(int64(f.metric(`cubby_capacity_bytes{kind="free",resource="memory"}`))-left, 256<<20)
			if piece < 8<<20 {
				break
			}
			defer f.memory.Take(f.t, piece)()
			if piece < 256<<20 {
				break
			}
		}
		time.Sleep(2 * time.Second)
	}
	meanwhile()
}

// growASandbox has one take memory that only the others can give it, as fast as it can.
func (f *faults) growASandbox() {
	const megabytes = 300
	a := newActor(f.soak, *clients)
	a.name = fmt.Sprint("grower", f.dice.Uint32())
	a.runtime = "gvisor"
	done := make(chan struct{})
	// A client that fails ends its goroutine.
	go func() {
		defer close(done)
		a.createFrom("create", rest.NewSandbox{TemplateID: "base"}, belief{{running, contents{}}})
		if len(a.boxes) == 0 {
			return
		}
		b, path := a.boxes[0], inMemory+"large.item"
		a.put("command", b, path, digestOf(make([]byte, megabytes<<20)), func(ctx context.Context) error {
			_, err := b.Output(ctx, client.Shell(fmt.Sprintf("head -c %dM /dev/zero >%s", megabytes, path)))
			return err
		})
		f.count("fault: sandbox grown")
		a.killAll()
	}()
	<-done
}

func isForMemory(refusal string) bool {
	isQueuedOut := strings.Contains(refusal, "have held the host's last room")
	return isQueuedOut || strings.Contains(refusal, "no room") && strings.Contains(refusal, " of memory")
}

// metCrowding reports whether a call failed for the host's memory, in one of the two ways that lose nothing:
// it was refused for lack of room, or it was cut since its sandbox was saved.
func (a *actor) metCrowding(id string, began time.Time, err error) bool {
	if isForMemory(err.Error()) {
		return true
	}
	if !slices.ContainsFunc(a.boxes, func(b *box) bool { return b.ID == id }) {
		return false
	}
	return strings.Contains(a.logSince(id, began), "Saved to disk, since the host is short of memory")
}
