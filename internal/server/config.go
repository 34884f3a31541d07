package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"cubby/internal/host/egress"
	"cubby/internal/host/pool"
	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/volume"
	"cubby/internal/util/duration"
)

// Config is the server's settings. Each is a flag, a CUBBY_* variable and a key of the configuration file, in that
// order of precedence.
type Config struct {
	File     string
	Listen   string
	LogLevel slog.Level
	DataDir  string
	// APIKey is the admin's. It is never a flag, which any user of the host could read.
	APIKey  string
	Cluster ClusterConfig
	// Profiles come only from the file.
	Profiles policy.Set
	Public   Public

	Egress      egress.Options
	HostSources bool

	DefaultRuntime                string
	AllowEmulation                bool
	ReserveDisks                  bool
	Prebuild                      bool
	BaseImage                     string
	DefaultLifetime, MaxLifetime  time.Duration
	Overcommit                    float64
	MaxProcesses                  int
	ShareMemoryMB                 int
	VolumeSizeMB                  int
	PoolSize, PoolMemoryPercent   int
	StandbyTime, SleepAfter       time.Duration
	MaxBuilds                     int
	BuildTimeout                  time.Duration
	PoolSizes                     map[string]int
	MaxTasks, TaskStorageMB       int
	TaskRetention, AuditRetention time.Duration
	Prices                        project.Prices
}

// DefaultConfig needs only a data directory.
func DefaultConfig() Config {
	return Config{
		Profiles:          policy.Shipped(),
		Cluster:           defaultClusterConfig,
		Listen:            "127.0.0.1:8787",
		DefaultRuntime:    model.GVisor,
		DefaultLifetime:   5 * time.Minute,
		MaxLifetime:       24 * time.Hour,
		Overcommit:        20,
		MaxProcesses:      1024,
		ShareMemoryMB:     256,
		VolumeSizeMB:      volume.DefaultSizeMB,
		PoolSize:          2,
		PoolMemoryPercent: 10,
		StandbyTime:       10 * time.Second,
		SleepAfter:        time.Minute,
		MaxBuilds:         2,
		BuildTimeout:      2 * time.Hour,
		Prebuild:          true,
		MaxTasks:          64,
		TaskStorageMB:     1024,
		TaskRetention:     7 * 24 * time.Hour,
		AuditRetention:    90 * 24 * time.Hour,
		// These are round figures, for the operator to replace.
		Prices: project.Prices{CPUHour: 0.05, MemoryGBHour: 0.01, StorageGBMonth: 0.1},
	}
}

// AddFlags declares the settings, except data-dir, which every command has.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.File, "config", c.File, "a YAML file whose keys are these flags' names")
	flags.StringVar(&c.Listen, "listen", c.Listen, "the address of the one port")
	flags.TextVar(&c.LogLevel, "log-level", c.LogLevel,
		"the least `level` that is logged: debug, info, warn or error; debug adds the API's reads")
	c.Public.addFlags(flags)
	flags.StringSliceVar(&c.Egress.Opened, "allow-egress", c.Egress.Opened,
		"a private range that sandboxes, image pulls and webhooks may reach; may be repeated")
	flags.StringSliceVar(&c.Egress.DNS, "dns", c.Egress.DNS,
		"a name server to ask for sandboxes, in place of the host's; may be repeated")
	flags.StringArrayVar(&c.Egress.CAFiles, "ca-cert", c.Egress.CAFiles,
		"a PEM file of CAs that the server and its sandboxes trust; may be repeated")
	flags.BoolVar(&c.HostSources, "host-sources", c.HostSources,
		"give every sandbox and build the package sources and CAs of the host's apt, pip and npm")
	flags.StringVar(&c.BaseImage, "base-image", c.BaseImage, "an OCI image to make the base template from, in place of Debian")
	flags.BoolVar(&c.Prebuild, "prebuild", c.Prebuild,
		"build the code interpreter's template in the background, ahead of any request")
	flags.IntVar(&c.MaxBuilds, "max-builds", c.MaxBuilds, "how many templates are built at once; others wait their turn")
	flags.Var(duration.Setting(&c.BuildTimeout), "build-timeout", "how long a template's build may take")
	flags.Var(duration.Setting(&c.DefaultLifetime), "default-lifetime", "how long a sandbox lives if its creator does not say")
	flags.Var(duration.Setting(&c.MaxLifetime), "max-lifetime", "how long a sandbox may run without a pause")
	flags.Var(duration.Setting(&c.SleepAfter), "sleep-after",
		"how long a sandbox with no process stays in memory without a request; 0 keeps it there")
	flags.Var(duration.Setting(&c.StandbyTime), "pause-linger",
		"how long a paused sandbox stays in memory, halted, for a quicker resume; 0 frees it at once")
	flags.Float64Var(&c.Overcommit, "overcommit", c.Overcommit,
		"how many times the host's memory and disk may be promised; 1 guarantees every sandbox its size")
	flags.BoolVar(&c.ReserveDisks, "reserve-disks", c.ReserveDisks, "take room for the whole disk of each container "+
		"and microVM at its start, so that it can use all of it on a full host")
	flags.StringVar(&c.DefaultRuntime, "default-runtime", c.DefaultRuntime,
		"what isolates the built-in templates, and builds that name no runtime: container, gvisor or microvm")
	flags.BoolVar(&c.AllowEmulation, "allow-emulation", c.AllowEmulation,
		"run microVMs in software if KVM does not work here; that is slow, and no hardware boundary")
	flags.IntVar(&c.MaxProcesses, "max-processes", c.MaxProcesses, "the most processes and threads in a sandbox")
	flags.IntVar(&c.ShareMemoryMB, "share-memory-mb", c.ShareMemoryMB,
		"how much memory the clones of one template or snapshot may duplicate before they share it")
	flags.IntVar(&c.VolumeSizeMB, "volume-size-mb", c.VolumeSizeMB, "the size of a volume if its creator does not say")
	flags.IntVar(&c.MaxTasks, "max-tasks", c.MaxTasks, "how many tasks run at once; others wait their turn")
	flags.Var(duration.Setting(&c.TaskRetention), "task-retention",
		"how long a task's output and artifacts are kept after its end, and a session after its last task")
	flags.IntVar(&c.TaskStorageMB, "task-storage-mb", c.TaskStorageMB,
		"the most that a task's output may take, and again its artifacts")
	flags.Float64Var(&c.Prices.CPUHour, "price-cpu-hour", c.Prices.CPUHour,
		"the price, in usage reports, of one CPU of a running sandbox")
	flags.Float64Var(&c.Prices.MemoryGBHour, "price-memory-gb-hour", c.Prices.MemoryGBHour, "the same for a GB of its memory")
	flags.Float64Var(&c.Prices.StorageGBMonth, "price-storage-gb-month", c.Prices.StorageGBMonth, "the same for a stored GB")
	flags.Var(duration.Setting(&c.AuditRetention), "audit-retention", "how long the audit log keeps an entry")
	c.Cluster.addFlags(flags)
	flags.IntVar(&c.PoolSize, "pool-size", c.PoolSize,
		"the fewest ready sandboxes for each built-in template; 0 also keeps pools from following demand")
	flags.IntVar(&c.PoolMemoryPercent, "pool-memory-percent", c.PoolMemoryPercent,
		"the share of the host's memory that pools may grow into as they follow demand")
	flags.StringToIntVar(&c.PoolSizes, "pool", c.PoolSizes, "a template's own, fixed pool size, as NAME=N; may be repeated")
}

// Load fills in the flags that were not given, from the environment and then the file.
func (c *Config) Load(flags *pflag.FlagSet) error {
	var err error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "CUBBY_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed && isSetting(flag.Name) {
			if refused := flags.Set(flag.Name, value); refused != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, refused))
			}
		}
	})
	if err == nil && c.File != "" {
		err = c.loadFile(c.File, flags)
	}
	c.APIKey = strings.TrimSpace(os.Getenv("CUBBY_API_KEY"))
	c.Cluster.ServerKey = strings.TrimSpace(os.Getenv("CUBBY_SERVER_KEY"))
	if err == nil && !flags.Changed("default-lifetime") {
		c.DefaultLifetime = min(c.DefaultLifetime, c.MaxLifetime)
	}
	return err
}

// isSetting leaves out the flags that only shape the command line.
func isSetting(name string) bool { return name != "help" && name != "json" && name != "project" }

const (
	maxPoolSize     = 1000
	maxPoolPercent  = 50
	shortestAPIKey  = 16
	fewestProcesses = 16
	century         = 100 * 365 * 24 * time.Hour
)

func isPrice(price float64) bool { return price >= 0 && price <= 1e12 }

func (c *Config) check() error {
	switch {
	case c.MaxLifetime < time.Second || c.DefaultLifetime < time.Second:
		return errors.New("default-lifetime and max-lifetime must be a second or more")
	case c.DefaultLifetime > c.MaxLifetime:
		return errors.New("default-lifetime cannot be longer than max-lifetime")
	case !(c.Overcommit >= 1) || math.IsInf(c.Overcommit, 0):
		return fmt.Errorf("overcommit is %v, and must be 1 or more", c.Overcommit)
	case c.ShareMemoryMB < 0 || c.ShareMemoryMB > 1<<30:
		return fmt.Errorf("share-memory-mb is %d, and must be from 0 to %d", c.ShareMemoryMB, 1<<30)
	case c.MaxProcesses < fewestProcesses || c.MaxProcesses > 1<<13:
		return fmt.Errorf("max-processes is %d, and must be from %d to %d", c.MaxProcesses, fewestProcesses, 1<<13)
	case c.MaxBuilds < 1 || c.BuildTimeout < time.Second:
		return errors.New("max-builds must be 1 or more, and build-timeout a second or more")
	case c.PoolMemoryPercent < 0 || c.PoolMemoryPercent > maxPoolPercent:
		return fmt.Errorf("pool-memory-percent is %d, and must be from 0 to %d", c.PoolMemoryPercent, maxPoolPercent)
	case c.PoolSize < 0 || c.PoolSize > maxPoolSize:
		return fmt.Errorf("pool-size is %d, and must be from 0 to %d", c.PoolSize, maxPoolSize)
	case c.APIKey != "" && len(c.APIKey) < shortestAPIKey:
		return fmt.Errorf("CUBBY_API_KEY must have at least %d characters; unset it to have a key made", shortestAPIKey)
	case c.MaxTasks < 1:
		return errors.New("max-tasks must be 1 or more")
	case c.TaskRetention < time.Second || c.TaskRetention > century:
		return errors.New("task-retention must be from a second to 100 years")
	case c.TaskStorageMB < 1 || c.TaskStorageMB > 1<<30:
		return errors.New("task-storage-mb must be from 1 to 1073741824")
	case !isPrice(c.Prices.CPUHour) || !isPrice(c.Prices.MemoryGBHour) || !isPrice(c.Prices.StorageGBMonth):
		return errors.New("price-cpu-hour, price-memory-gb-hour and price-storage-gb-month must be from 0 to 1e12")
	case c.AuditRetention < time.Hour:
		return errors.New("audit-retention must be an hour or more")
	}
	if err := c.Cluster.complete(c.APIKey); err != nil {
		return err
	}
	name, err := sandbox.ParseRuntime(c.DefaultRuntime)
	if err != nil {
		return fmt.Errorf("default-runtime: %w", err)
	}
	c.DefaultRuntime = cmp.Or(name, model.GVisor)
	if err := volume.CheckSize(c.VolumeSizeMB); err != nil {
		return fmt.Errorf("volume-size-mb: %w", err)
	}
	for name, size := range c.PoolSizes {
		if size < 0 || size > maxPoolSize {
			return fmt.Errorf("the pool size of %s is %d, and must be from 0 to %d", name, size, maxPoolSize)
		}
	}
	return nil
}

func (c *Config) poolLimits() pool.Limits {
	limits := pool.Limits{Cores: runtime.GOMAXPROCS(0), MaxSteadySize: 2 * c.PoolSize}
	if c.PoolSize > 0 {
		limits.MemoryPercent = c.PoolMemoryPercent
	}
	return limits
}

// shareAbove is out of reach without overcommit, which has no room for a copy beside the sandboxes' whole sizes.
func (c *Config) shareAbove() int64 {
	if c.Overcommit == 1 {
		return math.MaxInt64
	}
	return int64(c.ShareMemoryMB) << 20
}

// sleepAfter is 0 without overcommit, which promises each sandbox the room that sleep would give away.
func (c *Config) sleepAfter() time.Duration {
	if c.Overcommit == 1 {
		return 0
	}
	return c.SleepAfter
}
