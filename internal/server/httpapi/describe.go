package httpapi

import (
	"net"
	"net/url"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
)

// clientID is a field that the SDKs demand and no longer use.
const clientID = "cubby"

// describeAccess returns what a client needs to talk to a sandbox.
func (s *Services) describeAccess(c *call, record model.Sandbox) rest.Sandbox {
	return rest.Sandbox{
		SandboxID:          record.ID,
		TemplateID:         record.TemplateID,
		Alias:              record.Alias,
		ClientID:           clientID,
		EnvdVersion:        agentapi.EnvdVersion,
		CPUCount:           record.Spec.Size.CPUs,
		MemoryMB:           record.Spec.Size.MemoryMB,
		Domain:             s.domain(c),
		EnvdAccessToken:    s.Tokens.For(project.Envd, record.ID),
		TrafficAccessToken: s.Tokens.For(project.Traffic, record.ID),
	}
}

// domain is what follows "<port>-<id>." in a sandbox's host name: the operator's domain, or else the name that the
// client used. An IP address has no subdomains, so localhost stands in for it.
func (s *Services) domain(c *call) string {
	if s.Public.Host != "" {
		return s.Public.Host
	}
	reached := url.URL{Host: c.Host}
	if net.ParseIP(reached.Hostname()) == nil {
		return c.Host
	}
	if port := reached.Port(); port != "" {
		return "localhost:" + port
	}
	return "localhost"
}

// describeSandbox holds no token, so it suits lists.
func (s *Services) describeSandbox(record model.Sandbox) rest.SandboxDetail {
	size, settings := record.Spec.Size, record.Settings
	detail := rest.SandboxDetail{
		SandboxID:    record.ID,
		TemplateID:   record.TemplateID,
		Alias:        record.Alias,
		ClientID:     clientID,
		EnvdVersion:  agentapi.EnvdVersion,
		StartedAt:    record.StartedAt,
		EndAt:        record.EndAt,
		ExpiresAt:    record.ExpiresAt(),
		State:        rest.SandboxStateRunning,
		CPUCount:     size.CPUs,
		MemoryMB:     size.MemoryMB,
		DiskSizeMB:   size.DiskMB,
		Metadata:     settings.Metadata,
		VolumeMounts: describeAll(settings.Volumes, describeMount),
		Profile:      settings.Trust.Profile,
		Creator:      settings.Trust.Creator,
		Runtime:      record.Spec.Runtime,
		Emulated:     record.Emulated,
		SavesMemory:  s.Runtimes.SavesMemory(record),
		Node:         model.NodeName(record.Node),
		Lifecycle:    rest.Lifecycle{OnTimeout: rest.LifecycleOnTimeoutKill, AutoResume: settings.AutoResume},
	}
	detail.IdleTimeoutMs = settings.IdleTimeout.Milliseconds()
	if detail.Metadata == nil {
		detail.Metadata = map[string]string{}
	}
	if settings.AutoPause {
		detail.Lifecycle.OnTimeout = rest.LifecycleOnTimeoutPause
	}
	if settings.Retention != 0 {
		detail.PausedRetentionSeconds = new(int64(settings.Retention / time.Second))
	}
	if record.State == model.Paused {
		detail.State, detail.PauseMode, detail.Node = rest.SandboxStatePaused, rest.SandboxDetailPauseModeFilesystem, ""
		if record.Spec.Snapshot.HasMemory() {
			detail.PauseMode = rest.SandboxDetailPauseModeFull
		}
	}
	return detail
}
