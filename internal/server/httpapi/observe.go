package httpapi

import (
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
)

func (s *Services) metrics(c *call) error {
	start, startErr := c.integer("start", 0, 0, math.MaxInt64)
	end, endErr := c.integer("end", math.MaxInt64, 0, math.MaxInt64)
	if err := errors.Join(startErr, endErr); err != nil {
		return err
	}
	record, err := s.Sandboxes.Get(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return err
	}
	samples, err := s.Sandboxes.Metrics(c.Context(), c.project(), c.sandboxID())
	if err != nil {
		return err
	}
	samples = slices.DeleteFunc(samples, func(sample sandbox.Sample) bool {
		return sample.At.Unix() < start || sample.At.Unix() > end
	})
	size := record.Spec.Size
	return c.reply(http.StatusOK, describeAll(samples, func(sample sandbox.Sample) rest.Metric {
		return rest.Metric{
			Timestamp: sample.At, TimestampUnix: sample.At.Unix(),
			CPUCount: size.CPUs, CPUUsedPct: math.Round(sample.CPU*10000) / 100,
			MemUsed: sample.Memory, MemCache: sample.Cache, MemTotal: size.MemoryBytes(),
			DiskUsed: sample.Disk, DiskTotal: size.DiskBytes(),
		}
	}))
}

func (s *Services) logs(c *call) error {
	start, startErr := c.integer("start", 0, 0, math.MaxInt64/1000)
	limit, limitErr := c.integer("limit", db.MaxEvents, 1, db.MaxEvents)
	if err := errors.Join(startErr, limitErr); err != nil {
		return err
	}
	events, err := s.Sandboxes.Logs(c.Context(), c.project(), c.sandboxID(), time.UnixMilli(start), int(limit))
	return c.ok(rest.SandboxLogs{
		LogEntries: describeAll(events, func(event model.Event) rest.LogEntry {
			return rest.LogEntry{
				Timestamp: event.At, Level: event.Level, Message: event.Message, Fields: map[string]string{"event": event.Kind},
			}
		}),
		Logs: describeAll(events, func(event model.Event) rest.LogLine {
			line, _ := json.Marshal(map[string]string{
				"level": event.Level, "logger": "cubby", "event": event.Kind, "message": event.Message,
			})
			return rest.LogLine{Timestamp: event.At, Line: string(line)}
		}),
	}, err)
}

func (s *Services) pools(c *call) error {
	// Even the counts of a shared pool would tell a tenant what the others do.
	visible := slices.DeleteFunc(s.Sandboxes.Pools(), func(count model.PoolCount) bool {
		if c.caller.Operator {
			return false
		}
		own, err := s.Store.Template(c.Context(), c.project(), count.TemplateID)
		return err != nil || own.Public
	})
	return c.reply(http.StatusOK, describeAll(visible, func(count model.PoolCount) rest.Pool {
		pool := rest.Pool{
			TemplateID: count.TemplateID, Alias: count.Alias, BuildID: count.BuildID, Runtime: count.Runtime,
			CPUCount: count.Size.CPUs, MemoryMB: count.Size.MemoryMB, DiskSizeMB: count.Size.DiskMB,
			Ready: count.Ready, Target: count.Target, Hits: count.Hits, Misses: count.Misses,
		}
		if count.Error != "" {
			pool.Error, pool.RetryAt = count.Error, &count.RetryAt
		}
		return pool
	}))
}

func (s *Services) listRuntimes(c *call) error {
	return c.reply(http.StatusOK, describeAll(model.Runtimes, func(name string) rest.Runtime {
		can := s.Runtimes.Capabilities(name)
		described := rest.Runtime{
			Name: name, IsDefault: name == s.Templates.Runtime, Available: true,
			SavesMemory: can.MemorySnapshots, SavesMemoryWithVolumes: can.MemorySnapshots && !can.SharesNeedBoot,
		}
		if err := s.Sandboxes.CheckRuntime(c.Context(), name); err != nil {
			described.Available, described.Reason = false, err.Error()
		}
		return described
	}))
}
