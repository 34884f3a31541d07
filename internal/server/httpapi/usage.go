package httpapi

import (
	"cmp"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

func startOfMonth(t time.Time) time.Time {
	return time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
}

func (s *Services) usage(c *call) error {
	now := time.Now().UTC()
	from, fromErr := c.time("from", startOfMonth(now))
	to, toErr := c.time("to", now)
	everyProject, allErr := c.boolean("all", false)
	if err := cmp.Or(fromErr, toErr, allErr); err != nil {
		return err
	}
	if to.Before(from) {
		return invalid("from (%s) is after to (%s)", from.Format(time.RFC3339), to.Format(time.RFC3339))
	}
	// Usage is kept by the hour.
	from, to = from.Truncate(time.Hour), to.Add(time.Hour-1).Truncate(time.Hour)
	period := map[string]func(time.Time) time.Time{
		"total": func(time.Time) time.Time { return from },
		"month": startOfMonth,
		"day":   func(hour time.Time) time.Time { return hour.Truncate(24 * time.Hour) },
		"hour":  func(hour time.Time) time.Time { return hour },
	}[cmp.Or(strings.ToLower(c.query("by")), "total")]
	only := c.project()
	switch {
	case period == nil:
		return invalid("by is %.50q, and must be hour, day, month or total", c.query("by"))
	case everyProject && !c.caller.Operator:
		return errNotOperator
	case everyProject:
		only = ""
	}
	sums, err := s.Metering.Usage(c.Context(), only, from, to, period)
	prices := s.Metering.Prices
	return c.ok(rest.UsageReport{
		From: from, To: to, Prices: rest.Prices(prices),
		Rows: describeAll(sums, func(used model.Usage) rest.UsageRow {
			return rest.UsageRow{
				Project: used.Project, Start: used.Hour, Starts: used.Starts, RunningSeconds: used.RunningSeconds,
				CPUHours:      used.CPUSeconds / 3600,
				MemoryGBHours: used.MemoryGBSeconds / 3600, StorageGBHours: used.StorageGBSeconds / 3600, Cost: prices.Cost(used),
			}
		}),
	}, err)
}
