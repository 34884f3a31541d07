package httpapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
)

func (s *Services) createKey(c *call, body rest.NewKey) error {
	key := model.Key{Project: c.project(), Name: body.Name, Admin: body.Admin}
	for _, name := range body.Profiles {
		found, err := s.Profiles.Find(name)
		if err != nil {
			return err
		}
		if !slices.Contains(key.Profiles, found.Name) {
			key.Profiles = append(key.Profiles, found.Name)
		}
	}
	key, text, err := s.Keys.Create(c.Context(), key)
	if err != nil {
		return err
	}
	c.target, c.detail = key.Name, cmp.Or(strings.Join(key.Profiles, ", "), "admin")
	described := describeKey(key)
	described.Key = text
	return c.reply(http.StatusCreated, described)
}

func (s *Services) listKeys(c *call) error {
	keys, err := s.Store.Keys(c.Context(), c.project())
	return c.ok(describeAll(keys, describeKey), err)
}

func (s *Services) revokeKey(c *call) error {
	return c.done(s.Keys.Revoke(c.Context(), c.project(), c.PathValue("name")))
}

func describeKey(key model.Key) rest.Key {
	return rest.Key{Name: key.Name, Admin: key.Admin, Profiles: append([]string{}, key.Profiles...), CreatedAt: key.CreatedAt}
}

func (s *Services) listProfiles(c *call) error {
	return c.reply(http.StatusOK, describeAll(s.Profiles.OpenTo(c.caller), describeProfile))
}

func describeProfile(p *policy.Profile) rest.Profile {
	return rest.Profile{
		Name: p.Name, Template: p.Template, Runtime: p.Runtime,
		CPUCount: p.Size.CPUs, MemoryMB: p.Size.MemoryMB, DiskSizeMB: p.Size.DiskMB,
		MaxLifetimeSeconds: int(p.MaxLifetime / time.Second),
		IdleTimeoutMs:      p.IdleTimeout.Milliseconds(),
		Internet:           p.Internet, AllowOut: p.Allowed(), DenyOut: p.DenyOut,
		Secrets: p.Secrets, Volumes: p.Volumes, Cleanup: string(p.Sessions.Cleanup), GatewayAPI: p.GatewayAPI,
		Escalations: describeAll(slices.Sorted(maps.Keys(p.Escalation)), func(to string) rest.ProfileEscalation {
			policy := p.Escalation[to]
			return rest.ProfileEscalation{
				Profile: to, Decision: string(policy.Decision), MaxDurationSeconds: int(policy.MaxDuration / time.Second),
			}
		}),
	}
}
