package server

import (
	"errors"
	"time"

	"github.com/spf13/pflag"

	"cubby/internal/service/project"
	"cubby/internal/util/duration"
)

// MeteringConfig is the part of the settings that is about usage and the audit log.
type MeteringConfig struct {
	Prices         project.Prices
	AuditRetention time.Duration
}

// The default prices are round figures, for the operator to replace.
var defaultMeteringConfig = MeteringConfig{
	Prices: project.Prices{CPUHour: 0.05, MemoryGBHour: 0.01, StorageGBMonth: 0.1}, AuditRetention: 90 * 24 * time.Hour,
}

func (c *MeteringConfig) addFlags(flags *pflag.FlagSet) {
	flags.Float64Var(&c.Prices.CPUHour, "price-cpu-hour", c.Prices.CPUHour,
		"the price, in usage reports, of one CPU of a running sandbox")
	flags.Float64Var(&c.Prices.MemoryGBHour, "price-memory-gb-hour", c.Prices.MemoryGBHour, "the same for a GB of its memory")
	flags.Float64Var(&c.Prices.StorageGBMonth, "price-storage-gb-month", c.Prices.StorageGBMonth, "the same for a stored GB")
	flags.Var(duration.Setting(&c.AuditRetention), "audit-retention", "how long the audit log keeps an entry")
}

func (c MeteringConfig) check() error {
	for _, price := range []float64{c.Prices.CPUHour, c.Prices.MemoryGBHour, c.Prices.StorageGBMonth} {
		if !(price >= 0 && price <= 1e12) {
			return errors.New("price-cpu-hour, price-memory-gb-hour and price-storage-gb-month must be from 0 to 1e12")
		}
	}
	if c.AuditRetention < time.Hour {
		return errors.New("audit-retention must be an hour or more")
	}
	return nil
}
