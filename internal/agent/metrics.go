package agent

import (
	"errors"
	"net/http"
	"os"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/procfs"
	"cubby/internal/agent/rpc"
)

// metricsHandler serves GET /metrics. It measures only on request, so CPU usage is averaged since the previous
// request.
type metricsHandler struct {
	root string

	mu      sync.Mutex
	lastAt  time.Time
	lastCPU time.Duration
}

func (h *metricsHandler) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var memory unix.Sysinfo_t
	diskUsed, diskTotal, err := diskUsage(h.root)
	if err := errors.Join(err, unix.Sysinfo(&memory)); err != nil {
		rpc.WriteError(w, http.StatusInternalServerError, err.Error())
		return
	}
	rpc.WriteJSON(w, http.StatusOK, map[string]any{
		"ts":           time.Now().Unix(),
		"cpu_count":    runtime.NumCPU(),
		"cpu_used_pct": h.cpuPercent(),
		"mem_total":    memory.Totalram * uint64(memory.Unit),
		"mem_used":     (memory.Totalram - memory.Freeram) * uint64(memory.Unit),
		"disk_used":    diskUsed,
		"disk_total":   diskTotal,
	})
}

// cpuPercent adds up the processes, because gVisor's /proc/stat holds only zeros.
func (h *metricsHandler) cpuPercent() float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	var total time.Duration
	for _, process := range procfs.List() {
		total += process.CPU
	}
	share := float64(total-h.lastCPU) / float64(time.Since(h.lastAt)+1) / float64(runtime.NumCPU())
	h.lastAt, h.lastCPU = time.Now(), total
	return 100 * min(max(share, 0), 1)
}

func diskUsage(path string) (used, total uint64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, 0, os.NewSyscallError("statfs", err)
	}
	return (stat.Blocks - stat.Bfree) * uint64(stat.Bsize), stat.Blocks * uint64(stat.Bsize), nil
}
