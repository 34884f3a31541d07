package sandbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/wait"
)

const (
	sampleInterval = 5 * time.Second
	sampleHistory  = time.Hour
	// idleCPU is more than an idle machine uses between samples.
	idleCPU = 15 * time.Millisecond
	// workShare is the part of one CPU, a fiftieth, above which a sandbox is at work and not just ticking over.
	workShare = 50
	// usageTimeout keeps a stalled agent from holding up a sample.
	usageTimeout = 2 * time.Second
)

// Sample is what a sandbox used at one time.
type Sample struct {
	At time.Time
	// CPU is the share of its CPUs that it used since the sample before, from 0 to 1.
	CPU float64
	model.ResourceUsage
}

type history struct {
	mu      sync.Mutex
	samples []Sample
	// at and cpu are the last reading of the machine's CPU time.
	at  time.Time
	cpu time.Duration
}

// continueHistory returns the history for a sandbox's new machine. Only a sleep keeps the earlier samples.
func (m *Manager) continueHistory(id string, on *machine.Machine) *history {
	next := &history{at: time.Now()}
	next.cpu, _ = on.CPUTime()
	if asleep := m.sleeper(id); asleep != nil {
		next.samples = asleep.metrics.all()
	}
	return next
}

func (h *history) all() []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}

func (h *history) last() Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastLocked()
}

func (h *history) lastLocked() Sample {
	if len(h.samples) == 0 {
		return Sample{}
	}
	return h.samples[len(h.samples)-1]
}

func (h *history) addLocked(next Sample) {
	for len(h.samples) > 0 && next.At.Sub(h.samples[0].At) > sampleHistory {
		h.samples = h.samples[1:]
	}
	h.samples = append(h.samples, next)
}

// refresh calls sample with mu held, unless the last sample is fresh.
func (h *history) refresh(sample func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.samples) == 0 || time.Since(h.at) > time.Second {
		sample()
	}
}

// Metrics implements Service. It leaves a sandbox asleep, with the memory and disk that it last had.
func (m *Manager) Metrics(ctx context.Context, project, id string) ([]Sample, error) {
	record, err := m.Get(ctx, project, id)
	if err == nil && (record.State == model.Running || record.Asleep) {
		err = m.checkOwner(record)
	}
	if err != nil {
		return nil, err
	}
	if running := m.instance(id); running != nil {
		running.metrics.refresh(func() { m.sampleLocked(ctx, running, true) })
		return running.metrics.all(), nil
	}
	past := new(history)
	if asleep := m.sleeper(id); asleep != nil {
		past = asleep.metrics
	} else if !record.Asleep {
		return nil, nil
	}
	past.refresh(func() {
		past.at = time.Now()
		past.addLocked(Sample{At: model.Now(), ResourceUsage: cmp.Or(past.lastLocked().ResourceUsage, record.LastUsage)})
	})
	return past.all(), nil
}

func (m *Manager) sampleMetrics() {
	wait.Every(m.ctx, sampleInterval, func() {
		for _, running := range m.instances() {
			if running.metrics.mu.TryLock() {
				go func() {
					m.sampleLocked(m.ctx, running, false)
					running.metrics.mu.Unlock()
					m.handleFullDisk(running)
					_ = m.reportLostWrites(running) // The next round tries again.
					m.recordUse(running)
					m.sleepIfIdle(running)
				}()
			}
		}
	})
}

// sampleLocked needs metrics.mu. Unless thorough, it does not wake an idle machine, whose use cannot have changed much.
func (m *Manager) sampleLocked(ctx context.Context, running *instance, thorough bool) {
	past := running.metrics
	cpu, err := running.machine.CPUTime()
	if err != nil {
		return
	}
	next := past.lastLocked()
	size, used := running.record().Spec.Size, cpu-past.cpu
	next.At, next.CPU = model.Now(), min(used.Seconds()/time.Since(past.at).Seconds()/float64(size.CPUs), 1)
	if used > idleCPU {
		running.activity.ran.mark()
	}
	if used > max(time.Since(past.at)/workShare, idleCPU) {
		running.activity.worked.mark()
	}
	past.at, past.cpu = time.Now(), cpu
	if thorough || used > idleCPU || len(past.samples) == 0 {
		if usage, err := running.machine.Usage(); err == nil {
			next.Memory, next.Cache = min(usage.Alone()-usage.Overhead, size.MemoryBytes()), usage.Cache
			running.machine.NoteMemory(usage.Alone())
		}
		ctx, cancel := context.WithTimeout(ctx, usageTimeout)
		defer cancel()
		if disk, err := running.machine.Agent.Control.Usage(ctx, &controlpb.UsageRequest{}); err == nil {
			next.Disk = int64(min(disk.GetDiskUsed(), uint64(size.DiskBytes())))
		}
	}
	past.addLocked(next)
}
