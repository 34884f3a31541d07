package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Group names one cgroup. It is stored with a machine, since the next server may run in another cgroup.
type Group struct {
	Unified bool `json:"unified"`
	// Dirs has a folder for each v1 controller. On v2 they are all the same.
	Dirs map[string]string `json:"dirs"`
}

// Limits are hard: the kernel kills or refuses beyond them.
type Limits struct {
	CPUs   int
	Memory int64
	Tasks  int
}

const cpuPeriodMicros = 100_000

// Child returns a group beneath g without creating it.
func (g Group) Child(name string) Group {
	child := Group{Unified: g.Unified, Dirs: map[string]string{}}
	for controller, dir := range g.Dirs {
		child.Dirs[controller] = filepath.Join(dir, name)
	}
	return child
}

// MakeUnlimited creates the group with no limits, only to measure and kill its processes.
func (g Group) MakeUnlimited() error {
	for _, dir := range g.distinctDirs() {
		if err := ignoring(fs.ErrExist, os.Mkdir(dir, 0o755)); err != nil {
			return err
		}
	}
	return nil
}

func (g Group) Make(limits Limits) error {
	if err := g.MakeUnlimited(); err != nil {
		return err
	}
	quota := limits.CPUs * cpuPeriodMicros
	if g.Unified {
		return errors.Join(
			g.write("cpu", "cpu.max", fmt.Sprint(quota, cpuPeriodMicros)),
			g.write("pids", "pids.max", limits.Tasks),
			g.SetMemoryLimit(limits.Memory),
			ignoring(fs.ErrNotExist, g.write("memory", "memory.swap.max", 0)))
	}
	return errors.Join(
		// Cgroup v1 rejects a quota above an ancestor's. The ancestor's quota then applies.
		ignoring(unix.EINVAL, g.write("cpu", "cpu.cfs_quota_us", quota)),
		g.write("pids", "pids.max", limits.Tasks),
		g.SetMemoryLimit(limits.Memory),
		g.write("memory", "memory.swappiness", 0))
}

// SetMemoryLimit changes Limits.Memory. Below Memory.Pinned, cgroup v1 returns an error and v2 kills.
func (g Group) SetMemoryLimit(bytes int64) error {
	return g.write("memory", g.memoryLimitFile(), bytes)
}

func (g Group) memoryLimitFile() string { return g.byVersion("memory.limit_in_bytes", "memory.max") }

// SetBackground sets the group's CPU weight to the minimum, or back to the default.
func (g Group) SetBackground(background bool) error {
	weight := g.byVersion("1024", "100")
	if background {
		weight = g.byVersion("2", "1")
	}
	return g.write("cpu", g.byVersion("cpu.shares", "cpu.weight"), weight)
}

// Processes lists the group's own processes; none if the group is gone.
func (g Group) Processes() ([]int, error) {
	text, err := g.read("memory", "cgroup.procs")
	var pids []int
	for field := range strings.FieldsSeq(text) {
		// Processes of an outer PID namespace are listed as 0.
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, ignoring(fs.ErrNotExist, err)
}

// Remove deletes an empty group. It returns unix.EBUSY if the group has a process or a child group.
func (g Group) Remove() error {
	for _, dir := range g.distinctDirs() {
		if err := ignoring(unix.ENOENT, unix.Rmdir(dir)); err != nil {
			return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
		}
	}
	return nil
}

func (g Group) Parent() Group { return g.Child("..") }

// Lineage returns the group and its visible ancestors.
func (g Group) Lineage() (groups []Group) {
	for ; ; g = g.Parent() {
		if _, err := g.read("memory", "cgroup.procs"); err != nil {
			return groups
		}
		groups = append(groups, g)
	}
}

func (g Group) distinctDirs() []string {
	return slices.Compact(slices.Sorted(maps.Values(g.Dirs)))
}

// byVersion chooses between the spellings of cgroup v1 and v2.
func (g Group) byVersion(v1, v2 string) string {
	if g.Unified {
		return v2
	}
	return v1
}

func (g Group) path(controller, file string) string { return filepath.Join(g.Dirs[controller], file) }

func (g Group) read(controller, file string) (string, error) {
	content, err := os.ReadFile(g.path(controller, file))
	return strings.TrimSpace(string(content)), err
}

func (g Group) write(controller, file string, value any) error {
	return writeControl(g.path(controller, file), value)
}

func writeControl(path string, value any) error {
	control, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	_, err = fmt.Fprint(control, value)
	return err
}

func ignoring(harmless, err error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
