package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/proto/controlpb"
	"cubby/internal/util/wait"
)

const (
	sampleInterval = 5 * time.Second
	sampleHistory  = time.Hour
	// idleCPU is more than an idle machine uses between samples.
	idleCPU = 15 * time.Millisecond
	// usageTimeout keeps a stalled agent from holding up a sample.
	usageTimeout = 2 * time.Second
)

// Sample is what a sandbox used at one time.
type Sample struct {
	At time.Time
	// CPU is the share of its CPUs that it used since the sample before, from 0 to 1.
	CPU                 float64
	Memory, Cache, Disk int64
}

type history struct {
	mu      sync.Mutex
	samples []Sample
	// at and cpu are the last reading of the machine's CPU time.
	at  time.Time
	cpu time.Duration
}

// Metrics gives a sandbox's samples of the last hour, ending with a fresh one.
func (m *Manager) Metrics(ctx context.Context, project, id string) ([]Sample, error) {
	if err := m.Locate(ctx, project, id); err != nil {
		return nil, err
	}
	running := m.findLive(id)
	if running == nil {
		return nil, nil
	}
	running.metrics.mu.Lock()
	defer running.metrics.mu.Unlock()
	if len(running.metrics.samples) == 0 || time.Since(running.metrics.at) > time.Second {
		m.sample(ctx, running, true)
	}
	return slices.Clone(running.metrics.samples), nil
}

func (m *Manager) sampleMetrics() {
	wait.Every(m.ctx, sampleInterval, func() {
		for _, running := range m.allLive() {
			if running.metrics.mu.TryLock() {
				go func() {
					m.sample(m.ctx, running, false)
					running.metrics.mu.Unlock()
					m.attendToFullDisk(running)
					_ = m.tellOfLostWrites(running) // The next round tries again.
				}()
			}
		}
	})
}

// sample needs metrics.mu held. An idle machine is not woken to be asked,
// unless thorough: what it holds cannot have changed much.
func (m *Manager) sample(ctx context.Context, l *live, thorough bool) {
	past := &l.metrics
	cpu, err := l.machine.CPUTime()
	if err != nil {
		return
	}
	var next Sample
	if count := len(past.samples); count > 0 {
		next = past.samples[count-1]
	}
	size, used := l.record().Spec.Size, cpu-past.cpu
	next.At, next.CPU = now(), min(used.Seconds()/time.Since(past.at).Seconds()/float64(size.CPUs), 1)
	past.at, past.cpu = time.Now(), cpu
	if used > idleCPU {
		l.activity.mark()
	}
	if thorough || used > idleCPU || len(past.samples) == 0 {
		if usage, err := l.machine.Usage(); err == nil {
			next.Memory, next.Cache = min(usage.Memory-usage.Overhead, size.MemoryBytes()), usage.Cache
			if !m.memory.Load().isShort() {
				l.machine.fitted.Store(usage.Memory)
			}
		}
		ctx, cancel := context.WithTimeout(ctx, usageTimeout)
		defer cancel()
		if disk, err := l.machine.agent.Control.Usage(ctx, connect.NewRequest(&controlpb.UsageRequest{})); err == nil {
			next.Disk = int64(min(disk.Msg.GetDiskUsed(), uint64(size.DiskBytes())))
		}
	}
	for len(past.samples) > 0 && next.At.Sub(past.samples[0].At) > sampleHistory {
		past.samples = past.samples[1:]
	}
	past.samples = append(past.samples, next)
}
