package agent

import (
	"errors"
	"net/http"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/files"
	"cubby/internal/agent/procfs"
)

// gauges serves GET /metrics. It measures only when asked, so its share of
// the CPU is that since the previous request.
type gauges struct {
	root string

	mu      sync.Mutex
	lastAt  time.Time
	lastCPU time.Duration
}

func newGauges(root string) *gauges { return &gauges{root: root, lastAt: time.Now()} }

func (g *gauges) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var memory unix.Sysinfo_t
	diskUsed, diskTotal, err := diskUsage(g.root)
	if err := errors.Join(err, unix.Sysinfo(&memory)); err != nil {
		files.WriteError(w, http.StatusInternalServerError, err.Error())
		return
	}
	files.WriteJSON(w, http.StatusOK, map[string]any{
		"ts":           time.Now().Unix(),
		"cpu_count":    runtime.NumCPU(),
		"cpu_used_pct": g.cpuPercent(),
		"mem_total":    memory.Totalram * uint64(memory.Unit),
		"mem_used":     (memory.Totalram - memory.Freeram) * uint64(memory.Unit),
		"disk_used":    diskUsed,
		"disk_total":   diskTotal,
	})
}

// cpuPercent adds up the processes, because gVisor's /proc/stat holds only zeros.
func (g *gauges) cpuPercent() float64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	var total time.Duration
	for _, process := range procfs.List() {
		total += process.CPU
	}
	share := float64(total-g.lastCPU) / float64(time.Since(g.lastAt)+1) / float64(runtime.NumCPU())
	g.lastAt, g.lastCPU = time.Now(), total
	return 100 * min(max(share, 0), 1)
}

func diskUsage(path string) (used, total uint64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, os.NewSyscallError("statfs", err)
	}
	return (stat.Blocks - stat.Bfree) * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize), nil
}
