// Package metrics holds what the server counts and times, for Prometheus. No
// label takes its values from a request or a sandbox.
package metrics

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type instruments struct {
	registry                      *prometheus.Registry
	requests, phases              *prometheus.HistogramVec
	claims, denials, tasks        *prometheus.CounterVec
	discards, hostMemory, idle    *prometheus.CounterVec
	memoryKills, capacityRefusals prometheus.Counter
}

// The instruments are made on first use, since this binary also runs as gVisor and as the agent of every sandbox.
var all = sync.OnceValue(func() *instruments {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 16),
		}, labels)
	}
	// Each known value starts at zero, so that a rate sees its first rise.
	counts := func(name, help, label string, values ...string) *prometheus.CounterVec {
		vector := factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vector.WithLabelValues(value)
		}
		return vector
	}
	return &instruments{
		registry: registry,
		requests: seconds("cubby_request_duration_seconds", "How long the API took to answer.", "route", "code"),
		phases: seconds("cubby_phase_duration_seconds",
			"How long each phase of starting or saving a machine took.", "phase"),
		claims: counts("cubby_pool_claims_total", "Creates that asked a pool.", "result", "hit", "takeover", "miss"),
		discards: counts("cubby_pool_discards_total", "Machines that were started for a pool and never used.",
			"reason", "surplus", "evicted", "broken"),
		denials: counts("cubby_egress_denied_total",
			"Lookups, connections and requests that the gateway denied.", "protocol", "dns", "tcp", "udp", "http", "tls"),
		tasks: counts("cubby_tasks_ended_total", "Tasks that have ended.", "status", "succeeded", "failed",
			"cancelled", "timed_out"),
		hostMemory: counts("cubby_host_memory_actions_total", "What was done since the host was short of memory.",
			"action", "evict", "abort_start", "save", "kill", "save_files"),
		idle: counts("cubby_idle_actions_total", "What was done with sandboxes that were not in use.",
			"action", "sleep", "wake", "pause"),
		memoryKills: factory.NewCounter(prometheus.CounterOpts{
			Name: "cubby_memory_kills_total", Help: "Times that commands were killed for their sandbox's memory limit.",
		}),
		capacityRefusals: factory.NewCounter(prometheus.CounterOpts{
			Name: "cubby_capacity_refusals_total", Help: "Machines that were refused for want of room.",
		}),
	}
})

// Request records the status and duration of an API request.
func Request(route string, status int, took time.Duration) {
	all().requests.WithLabelValues(route, strconv.Itoa(status)).Observe(took.Seconds())
}

// Phase times a phase of starting or saving a machine, until done is called.
func Phase(name string) (done func()) {
	timer := prometheus.NewTimer(all().phases.WithLabelValues(name))
	return func() { timer.ObserveDuration() }
}

// PoolClaim counts a "hit", a "takeover" or a "miss".
func PoolClaim(result string) { all().claims.WithLabelValues(result).Inc() }

// PoolDiscard counts a pooled machine that is removed unused.
func PoolDiscard(reason string) { all().discards.WithLabelValues(reason).Inc() }

func EgressDenied(protocol string) { all().denials.WithLabelValues(protocol).Inc() }

// TaskEnded counts a final status.
func TaskEnded(status string) { all().tasks.WithLabelValues(status).Inc() }

// MemoryKill counts a command killed for its sandbox's memory limit.
func MemoryKill() { all().memoryKills.Inc() }

// HostMemoryAction counts an action taken because the host was short of memory.
func HostMemoryAction(action string) { all().hostMemory.WithLabelValues(action).Inc() }

// IdleAction counts a sandbox that went to sleep, woke, or was paused at its idle timeout.
func IdleAction(action string) { all().idle.WithLabelValues(action).Inc() }

func CapacityRefused() { all().capacityRefusals.Inc() }

// Gauges holds the gauge values of one scrape.
type Gauges struct {
	registry *prometheus.Registry
	vectors  map[string]*prometheus.GaugeVec
}

func NewGauges() *Gauges {
	return &Gauges{registry: prometheus.NewRegistry(), vectors: map[string]*prometheus.GaugeVec{}}
}

// Add raises the gauge that has these labels.
func (g *Gauges) Add(name, help string, value float64, labels map[string]string) {
	if g.vectors[name] == nil {
		g.vectors[name] = promauto.With(g.registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help},
			slices.Collect(maps.Keys(labels)))
	}
	g.vectors[name].With(labels).Add(value)
}

// ServeHTTP answers a scrape with the gauges and with all that was counted.
func (g *Gauges) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	promhttp.HandlerFor(prometheus.Gatherers{all().registry, g.registry}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}
