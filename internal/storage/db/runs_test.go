package db_test

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// usageModel predicts one project's quota and usage.
type usageModel struct {
	*testing.T
	records   *db.Store
	quota     model.Quota
	sandboxes map[string]model.Sandbox
	starts    []time.Time
	used      model.Usage
}

func (b *usageModel) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *usageModel) holdings() (held model.QuotaUsage) {
	for _, each := range b.sandboxes {
		held.StorageBytes += each.Spec.Snapshot.Bytes
		if each.State == model.Running {
			held.Sandboxes++
			held.CPUs += int64(each.Spec.Size.CPUs)
			held.MemoryMB += int64(each.Spec.Size.MemoryMB)
		}
	}
	return held
}

func (b *usageModel) admits(next model.Sandbox) bool {
	held, size := b.holdings(), next.Spec.Size
	within := func(window time.Duration) int64 {
		return int64(len(slices.DeleteFunc(slices.Clone(b.starts), func(at time.Time) bool { return time.Since(at) >= window })))
	}
	return held.Sandboxes < *b.quota.Sandboxes && held.CPUs+int64(size.CPUs) <= *b.quota.CPUs &&
		held.MemoryMB+int64(size.MemoryMB) <= *b.quota.MemoryMB &&
		within(time.Minute) < *b.quota.StartsPerMinute && within(time.Hour) < *b.quota.StartsPerHour &&
		within(24*time.Hour) < *b.quota.StartsPerDay &&
		(next.State == model.Paused || held.StorageBytes <= *b.quota.StorageMB<<20)
}

// start creates or resumes a sandbox, unless the quota refuses or the server crashes halfway.
func (b *usageModel) start(next model.Sandbox, crashes bool) {
	reserve := b.records.InsertSandbox
	if next.State == model.Paused {
		reserve = b.records.ReserveRun
	}
	err := reserve(b.Context(), next)
	if refusal, refused := errors.AsType[*apierr.Error](err); (err == nil) != b.admits(next) ||
		err != nil && (!refused || refusal.Kind != apierr.TooMany || refusal.RetryAfter <= 0) {
		b.Fatalf("starting %+v beside %+v gave %v", next, b.holdings(), err)
	}
	switch {
	case err != nil:
	case crashes && next.State == model.Starting:
		b.must(b.records.DeleteSandbox(b.Context(), next))
	case crashes:
		reserved, err := b.records.ReservedSandboxes(b.Context())
		b.must(err)
		if len(reserved) != 1 {
			b.Fatalf("%d are reserved", len(reserved))
		}
		b.must(b.records.CancelRun(b.Context(), reserved[0].ID))
	default:
		next.State, next.EndAt, next.Spec.Snapshot = model.Running, time.Now().AddDate(1, 0, 0), model.Snapshot{}
		b.must(b.records.StartSandbox(b.Context(), next, false, model.Event{}))
		b.sandboxes[next.ID], b.starts = next, append(b.starts, time.Now())
		b.used.Starts++
	}
}

func (b *usageModel) wait(length time.Duration) {
	// Storage is sampled, so only a look just before each change makes it exact.
	time.Sleep(length)
	b.must(b.records.Meter(b.Context(), time.Now()))
	held := b.holdings()
	b.used.RunningSeconds += length.Seconds() * float64(held.Sandboxes)
	b.used.CPUSeconds += length.Seconds() * float64(held.CPUs)
	b.used.MemoryGBSeconds += length.Seconds() * float64(held.MemoryMB) / 1024
	b.used.StorageGBSeconds += length.Seconds() * float64(held.StorageBytes) / (1 << 30)
}

func (b *usageModel) step(random *rand.Rand, number int) {
	var chosen model.Sandbox
	if ids := slices.Sorted(maps.Keys(b.sandboxes)); len(ids) > 0 {
		chosen = b.sandboxes[ids[random.IntN(len(ids))]]
	}
	switch roll := random.IntN(10); {
	case roll < 4 || chosen.ID == "":
		fresh := model.Sandbox{ID: fmt.Sprint(number), Project: "tenant", State: model.Starting}
		fresh.Spec.Size = model.Size{CPUs: 1 + random.IntN(4), MemoryMB: 256 << random.IntN(4)}
		b.start(fresh, random.IntN(5) == 0)
	case roll < 6:
		b.must(b.records.DeleteSandbox(b.Context(), chosen))
		delete(b.sandboxes, chosen.ID)
	case chosen.State == model.Paused:
		b.start(chosen, random.IntN(5) == 0)
	default:
		chosen.State, chosen.EndAt, chosen.Spec.Snapshot.Bytes = model.Paused, time.Now(), 100<<20
		b.must(b.records.UpdateSandbox(b.Context(), chosen))
		b.sandboxes[chosen.ID] = chosen
	}
	b.wait([]time.Duration{time.Second, time.Second, 10 * time.Second, 7 * time.Minute, 100 * time.Minute}[random.IntN(5)])
	if held, err := b.records.QuotaUsage(b.Context(), "tenant"); err != nil || held != b.holdings() {
		b.Fatalf("it holds %+v (%v), want %+v", held, err, b.holdings())
	}
}

func quotaAndUsageFollowTheSandboxes(t *testing.T, open opener) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			records := open(t)
			b := &usageModel{T: t, records: records, sandboxes: map[string]model.Sandbox{}, quota: model.Quota{
				Sandboxes: new(int64(3)), CPUs: new(int64(7)), MemoryMB: new(int64(3000)), StorageMB: new(int64(350)),
				StartsPerMinute: new(int64(2)), StartsPerHour: new(int64(4)), StartsPerDay: new(int64(18)),
			}}
			b.must(records.AddProject(t.Context(), model.Project{Name: "tenant", Quota: b.quota}))
			began, random := time.Now(), rand.New(rand.NewPCG(seed, 0))
			b.wait(0)
			for number := range 200 {
				b.step(random, number)
			}
			hours, err := records.UsageHours(t.Context(), "", began.Truncate(time.Hour), time.Now().Add(time.Hour))
			b.must(err)
			left := b.used
			for _, hour := range hours {
				left.Starts -= hour.Starts
				left.RunningSeconds -= hour.RunningSeconds
				left.CPUSeconds -= hour.CPUSeconds
				left.MemoryGBSeconds -= hour.MemoryGBSeconds
				left.StorageGBSeconds -= hour.StorageGBSeconds
				if hour.Project != "tenant" || hour.RunningSeconds > 3*3600 {
					t.Errorf("an hour has %+v", hour)
				}
			}
			if left.Starts != 0 || math.Abs(left.RunningSeconds)+math.Abs(left.CPUSeconds)+
				math.Abs(left.MemoryGBSeconds)+math.Abs(left.StorageGBSeconds) > 1e-3 {
				t.Errorf("seed %d: of %+v, the hours lack %+v", seed, b.used, left)
			}
		})
	}
}

func aSuspendedSandboxKeepsItsQuota(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	must(t, s.AddProject(ctx, model.Project{Name: "tenant", Quota: model.Quota{Sandboxes: new(int64(1))}}))
	first := model.Sandbox{ID: "first", Project: "tenant", State: model.Starting, EndAt: time.Now().Add(time.Hour)}
	first.Spec.Size = model.Size{CPUs: 2, MemoryMB: 512}
	second, share := first, model.QuotaUsage{Sandboxes: 1, CPUs: 2, MemoryMB: 512}
	second.ID = "second"
	must(t, s.InsertSandbox(ctx, first))
	for range 2 {
		first.State = model.Running
		must(t, s.StartSandbox(ctx, first, false, model.Event{}))
		first.State = model.Suspended
		must(t, s.UpdateSandbox(ctx, first))
		got(s.QuotaUsage(ctx, "tenant")).is(t, share)
		fails(t, s.InsertSandbox(ctx, second), "has 1 of its 1 running sandboxes")
		must(t, s.ReserveRun(ctx, first))
		got(s.QuotaUsage(ctx, "tenant")).is(t, share)
	}
}
