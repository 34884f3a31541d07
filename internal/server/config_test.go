package server

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func load(t *testing.T, file string, args ...string) (Config, error) {
	config, flags := DefaultConfig(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.AddFlags(flags)
	path := filepath.Join(t.TempDir(), "cubby.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := flags.Parse(append(args, "--config", path)); err != nil {
		t.Fatal(err)
	}
	if err := config.Load(flags); err != nil {
		return config, err
	}
	return config, config.check()
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Setenv("CUBBY_POOL_SIZE", "2")
	t.Setenv("CUBBY_MAX_PROCESSES", "200")
	config, err := load(t, "pool-size: 3\nmax-processes: 300\novercommit: 3\n", "--pool-size=1")
	if err != nil || config.PoolSize != 1 || config.MaxProcesses != 200 || config.Overcommit != 3 {
		t.Fatalf("got %+v, %v", config, err)
	}
}

func TestFileIsReadAsPeopleSaveIt(t *testing.T) {
	const clean = "max-lifetime: 2m\npool:\n  base: 7\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00"
	for _, file := range []string{
		clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), "\n# mine\n---\n\n" + clean + "\n\n---\n", utf16,
		"Max_Lifetime: 120000ms\nPOOL: {base: 7}", "maxLifetime: '2m'\npool: base=7",
	} {
		config, err := load(t, file)
		if err != nil || config.MaxLifetime != 2*time.Minute || config.DefaultLifetime != 2*time.Minute ||
			config.PoolSizes["base"] != 7 {
			t.Errorf("%q returned %+v, %v", file, config, err)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"\nlisen: :80":                    `line 2: there is no setting "lisen"`,
		"pool-size: 1\npoolSize: 2":       "line 2: pool-size is already set on line 1",
		"pool-size: many":                 "line 1:",
		"listen:":                         "line 1: listen has no value",
		"listen: [a, b]":                  "line 1: listen does not take",
		"- listen":                        "line 1: expected settings",
		"pool-size: 1\n---\npool-size: 2": "second document",
		"\nprofiles:\n  a:\n    cpu: 1":   `line 4: there is no setting "cpu"`,
		"profiles: {}\nProfiles: {}":      "line 2: profiles is already set on line 1",
		"pool-memory-percent: 51":         "pool-memory-percent is 51",
		"overcommit: 0.5":                 "overcommit is 0.5",
		"max-lifetime: 300":               `"--max-lifetime" flag: "300" needs a unit: write 300s`,
	} {
		if _, err := load(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q returned %v, want %q", file, err, want)
		}
	}
}

func TestEveryDurationNeedsItsUnit(t *testing.T) {
	config, flags, found := DefaultConfig(), pflag.NewFlagSet("serve", pflag.ContinueOnError), 0
	config.AddFlags(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() != "duration" {
			return
		}
		found++
		t.Run(flag.Name, func(t *testing.T) {
			_, inFile := load(t, flag.Name+": 3600")
			t.Setenv("CUBBY_"+strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")), "3600")
			_, inVariable := load(t, "")
			for _, err := range []error{inFile, inVariable, flags.Set(flag.Name, "3600")} {
				if err == nil || !strings.Contains(err.Error(), flag.Name) || !strings.Contains(err.Error(), "write 3600s") {
					t.Errorf("got %v", err)
				}
			}
		})
	})
	config, err := load(t, "max-lifetime: 7d\ndefault-lifetime: 1d12h\npause-linger: 0")
	if found == 0 || err != nil || config.MaxLifetime != 168*time.Hour || config.DefaultLifetime != 36*time.Hour ||
		config.StandbyTime != 0 {
		t.Errorf("got %+v, %v", config, err)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add("pool: {a: 1}\nlisten: x")
	f.Add("a: &a [*a]\n---\n")
	f.Fuzz(func(t *testing.T, file string) {
		config, flags := DefaultConfig(), pflag.NewFlagSet("serve", pflag.ContinueOnError)
		config.AddFlags(flags)
		_ = config.applySettings([]byte(file), flags) // Either outcome may be right.
		if config.File != "" {
			t.Fatal("a file named another file")
		}
	})
}

func TestNoSandboxSleepsWithoutOvercommit(t *testing.T) {
	for overcommit, want := range map[float64]time.Duration{1: 0, 2: time.Minute} {
		if got := (&Config{Overcommit: overcommit, SleepAfter: time.Minute}).sleepAfter(); got != want {
			t.Errorf("with an overcommit of %v, sandboxes sleep after %s", overcommit, got)
		}
	}
}

func TestClonesShareNoMemoryWithoutOvercommit(t *testing.T) {
	for overcommit, want := range map[float64]int64{1: math.MaxInt64, 20: 256 << 20} {
		if got := (&Config{Overcommit: overcommit, ShareMemoryMB: 256}).shareAbove(); got != want {
			t.Errorf("with an overcommit of %v, they share above %d bytes", overcommit, got)
		}
	}
}
