package httpapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
)

// largestQuota keeps sums, and megabytes as bytes, from overflowing.
const largestQuota = 1 << 40

func (s *Services) whoami(c *call) error {
	return c.reply(http.StatusOK, rest.Identity{
		Project: c.project(), Caller: c.caller.ID(), Admin: c.caller.Admin, Operator: c.caller.Operator,
	})
}

func (s *Services) listProjects(c *call) error {
	projects, err := s.Store.Projects(c.Context())
	if err != nil {
		return err
	}
	described := []rest.Project{}
	for _, each := range projects {
		if !c.caller.Operator && each.Name != c.project() {
			continue
		}
		body, err := s.describeProject(c, each)
		if err != nil {
			return err
		}
		described = append(described, body)
	}
	return c.reply(http.StatusOK, described)
}

func (s *Services) createProject(c *call, body rest.NewProject) error {
	var quota model.Quota
	if err := editQuota(&quota, body.Quota); err != nil {
		return err
	}
	made, err := project.Create(c.Context(), s.Store, body.Name, quota)
	if err != nil {
		return err
	}
	c.target, c.detail = made.Name, quotaText(body.Quota)
	described, err := s.describeProject(c, made)
	return c.replyUnless(err, http.StatusCreated, described)
}

func (s *Services) changeQuota(c *call, changes rest.Quota) error {
	found, err := project.Find(c.Context(), s.Store, c.PathValue("name"))
	if err != nil {
		return err
	}
	err = s.Store.ChangeQuota(c.Context(), found.Name, func(quota *model.Quota) error {
		err := editQuota(quota, changes)
		found.Quota = *quota
		return err
	})
	if err != nil {
		return err
	}
	c.detail = quotaText(changes)
	return c.ok(s.describeProject(c, found))
}

func (s *Services) deleteProject(c *call) error {
	return c.done(project.Delete(c.Context(), s.Store, c.PathValue("name")))
}

func limitsOf(quota *model.Quota) map[string]**int64 {
	return map[string]**int64{
		"sandboxes": &quota.Sandboxes, "cpus": &quota.CPUs, "memoryMB": &quota.MemoryMB, "storageMB": &quota.StorageMB,
		"startsPerMinute": &quota.StartsPerMinute, "startsPerHour": &quota.StartsPerHour, "startsPerDay": &quota.StartsPerDay,
	}
}

// editQuota sets the limits that changes names. A null removes a limit.
func editQuota(quota *model.Quota, changes rest.Quota) error {
	bounds := limitsOf(quota)
	for name, value := range changes {
		switch {
		case bounds[name] == nil:
			return invalid("there is no quota %.50q; there are %s", name, strings.Join(slices.Sorted(maps.Keys(bounds)), ", "))
		case value != nil && (*value < 0 || *value > largestQuota):
			return invalid("%s is %d, and must be from 0 to %d, or null for no bound", name, *value, int64(largestQuota))
		}
		*bounds[name] = value
	}
	return nil
}

func quotaText(changes rest.Quota) string {
	if len(changes) == 0 {
		return ""
	}
	text, _ := json.Marshal(changes) // Numbers always encode.
	return string(text)
}

func (s *Services) describeProject(c *call, record model.Project) (rest.Project, error) {
	held, err := s.Store.QuotaUsage(c.Context(), record.Name)
	body := rest.Project{
		Name: record.Name, Quota: rest.Quota{},
		InUse: rest.Holdings{
			Sandboxes: held.Sandboxes, Cpus: held.CPUs, MemoryMB: held.MemoryMB, StorageMB: (held.StorageBytes + 1<<20 - 1) >> 20,
		},
	}
	for name, bound := range limitsOf(&record.Quota) {
		if *bound != nil {
			body.Quota[name] = *bound
		}
	}
	return body, err
}
