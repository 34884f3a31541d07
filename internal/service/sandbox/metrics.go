package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/model"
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

// Metrics implements Service.
func (m *Manager) Metrics(ctx context.Context, project, id string) ([]Sample, error) {
	record, err := m.Get(ctx, project, id)
	if err == nil && record.State == model.Running {
		err = m.checkOwner(record)
	}
	if err != nil {
		return nil, err
	}
	running := m.instance(id)
	if running == nil {
		return nil, nil
	}
	running.metrics.mu.Lock()
	defer running.metrics.mu.Unlock()
	if len(running.metrics.samples) == 0 || time.Since(running.metrics.at) > time.Second {
		m.sampleLocked(ctx, running, true)
	}
	return slices.Clone(running.metrics.samples), nil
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
				}()
			}
		}
	})
}

// sampleLocked needs metrics.mu. Unless thorough, it does not wake an idle machine, whose use cannot have changed much.
func (m *Manager) sampleLocked(ctx context.Context, running *instance, thorough bool) {
	past := &running.metrics
	cpu, err := running.machine.CPUTime()
	if err != nil {
		return
	}
	var next Sample
	if count := len(past.samples); count > 0 {
		next = past.samples[count-1]
	}
	size, used := running.record().Spec.Size, cpu-past.cpu
	next.At, next.CPU = now(), min(used.Seconds()/time.Since(past.at).Seconds()/float64(size.CPUs), 1)
	past.at, past.cpu = time.Now(), cpu
	if used > idleCPU {
		running.activity.mark()
	}
	if thorough || used > idleCPU || len(past.samples) == 0 {
		if usage, err := running.machine.Usage(); err == nil {
			next.Memory, next.Cache = min(usage.Memory-usage.Overhead, size.MemoryBytes()), usage.Cache
			running.machine.NoteMemory(usage.Memory)
		}
		ctx, cancel := context.WithTimeout(ctx, usageTimeout)
		defer cancel()
		if disk, err := running.machine.Agent.Control.Usage(ctx, connect.NewRequest(&controlpb.UsageRequest{})); err == nil {
			next.Disk = int64(min(disk.Msg.GetDiskUsed(), uint64(size.DiskBytes())))
		}
	}
	for len(past.samples) > 0 && next.At.Sub(past.samples[0].At) > sampleHistory {
		past.samples = past.samples[1:]
	}
	past.samples = append(past.samples, next)
}
