package httpapi

import (
	"cmp"
	"log/slog"
	"net/http"

	"cubby/internal/host/capacity"
	"cubby/internal/proto/local"
	"cubby/internal/server/backup"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
	"cubby/internal/util/metrics"
	"cubby/internal/util/version"
)

type labels = map[string]string

func (s *Services) scrape(c *call) error {
	room, roomErr := s.Capacity.Room()
	counts, countErr := s.Store.Counts(c.Context())
	if err := cmp.Or(roomErr, countErr); err != nil {
		return err
	}
	gauges, build := metrics.NewGauges(), version.Get()
	gauges.Add("cubby_build_info", "The build, in its labels.", 1, labels{"version": build.Version, "gvisor": build.GVisor})
	amounts := map[string]capacity.Amount{"total": room.Total, "free": room.Free, "promised": room.Committed}
	for kind, amount := range amounts {
		const help = "What the host has in all, has free, and has promised to machines after overcommit."
		gauges.Add("cubby_capacity_bytes", help, float64(amount.Memory), labels{"resource": "memory", "kind": kind})
		gauges.Add("cubby_capacity_bytes", help, float64(amount.Disk), labels{"resource": "disk", "kind": kind})
	}
	for _, state := range []string{"running", "paused", "suspended", "asleep"} {
		gauges.Add("cubby_sandboxes", "Sandboxes on record.", float64(counts.Sandboxes[state]), labels{"state": state})
	}
	for _, status := range []string{"queued", "running"} {
		gauges.Add("cubby_tasks", "Tasks that have not ended.", float64(counts.Tasks[status]), labels{"status": status})
	}
	for _, pool := range s.Pools.Counts() {
		template := labels{"template": pool.TemplateID}
		gauges.Add("cubby_pool_ready", "Sandboxes that wait in a template's pools.", float64(pool.Ready), template)
		gauges.Add("cubby_pool_target", "How many should.", float64(pool.Target), template)
	}
	gauges.ServeHTTP(c.w, c.Request)
	return nil
}

// backup takes a token that only a reader of server.key can derive, since a backup holds that file and every secret.
func (s *Services) backup(c *call) error {
	if s.Cluster != nil {
		return backup.ErrInCluster
	}
	if !s.Tokens.Opens(project.Backup, "", c.Header.Get(local.BackupTokenHeader)) {
		return apierr.New(apierr.Unauthenticated,
			"a backup takes root on the server's machine: run `sudo cubby backup FILE` there")
	}
	c.w.Header().Set("Content-Type", "application/zstd")
	out := &deadlineWriter{w: c.w}
	err := s.Backup.Write(c.Context(), out)
	if err != nil && out.begun() {
		slog.Error("a backup failed", "error", err)
		panic(http.ErrAbortHandler)
	}
	return err
}

func (s *Services) verify(c *call) error { return c.ok(s.Verifier.All(c.Context())) }

func (s *Services) health(c *call) error {
	if s.Cluster.Draining() {
		return apierr.New(apierr.Unavailable, "this node is stopping")
	}
	if err := s.Cluster.CheckLease(); err != nil {
		return err
	}
	if s.Templates.Healthy() != nil {
		// The cause may name the host's files, and this route takes no key.
		return apierr.New(apierr.Unavailable, "the base template is not ready; `cubby template prepare base` shows why")
	}
	return c.done(nil)
}
