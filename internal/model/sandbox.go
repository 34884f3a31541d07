package model

import "time"

// Event is one line of a sandbox's log.
type Event struct {
	At time.Time
	// Level is info, warn or error.
	Level string
	// Kind is a stable name for what happened, such as "paused".
	Kind    string
	Message string
}

// Trust records who created a sandbox, and the restrictions on it.
type Trust struct {
	// ForbidEmulation keeps the sandbox off microVMs that run in software.
	ForbidEmulation bool `json:"forbidEmulation,omitempty"`
	// Creator is "key:NAME" or "sandbox:ID".
	Creator string `json:"creator,omitempty"`
	Profile string `json:"profile,omitempty"`
	// EndsBy is when the sandbox is destroyed, whatever its state. Zero means never.
	EndsBy time.Time `json:"endsBy,omitzero"`
	// Escalation is the id of the escalation that the sandbox was granted for.
	Escalation string `json:"escalation,omitempty"`
	// CallsAPI lets the sandbox create sandboxes of its own, which end with it.
	CallsAPI bool `json:"callsAPI,omitempty"`
}

// Bound returns at, or EndsBy if that is sooner.
func (t Trust) Bound(at time.Time) time.Time {
	if t.Over(at) {
		return t.EndsBy
	}
	return at
}

// Over reports whether the sandbox must be gone at that time.
func (t Trust) Over(at time.Time) bool { return !t.EndsBy.IsZero() && !at.Before(t.EndsBy) }

// Settings is what the creator of a sandbox chose. A fork inherits it.
type Settings struct {
	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	// Lifetime is the timeout given at creation.
	Lifetime           time.Duration `json:"lifetime"`
	AutoPause          bool          `json:"autoPause,omitempty"`
	AutoPauseFilesOnly bool          `json:"autoPauseFilesOnly,omitempty"`
	AutoResume         bool          `json:"autoResume,omitempty"`
	// IdleTimeout pauses the sandbox once it has not been used for that long, and lets use move its deadline. Zero is off.
	IdleTimeout time.Duration `json:"idleTimeout,omitempty"`
	// Retention is how long the sandbox is kept once paused. Zero means forever.
	Retention time.Duration `json:"retention,omitempty"`
	Volumes   []VolumeMount `json:"volumes,omitempty"`
	Trust     Trust         `json:"trust,omitzero"`
	Network   Network       `json:"network,omitzero"`
}

// ResourceUsage is the bytes that a sandbox uses.
type ResourceUsage struct {
	Memory int64 `json:"memory,omitempty"`
	Cache  int64 `json:"cache,omitempty"`
	Disk   int64 `json:"disk,omitempty"`
}

// Sandbox is the record of one sandbox. Spec.Snapshot is the snapshot that it is paused in, and is empty while it runs.
type Sandbox struct {
	ID      string `json:"id"`
	Project string `json:"project"`
	State   State  `json:"state"`
	Source
	Settings  Settings  `json:"settings"`
	StartedAt time.Time `json:"startedAt"`
	// RunningSince is the time of the last create or resume, from which the maximum lifetime counts.
	RunningSince time.Time `json:"runningSince"`
	// EndAt is the deadline; for a paused sandbox, when it was paused.
	EndAt time.Time `json:"endAt"`
	// LastUsed is kept only with an idle timeout. While the sandbox has a machine, it may lag behind.
	LastUsed time.Time `json:"lastUsed,omitzero"`
	// Asleep says that the sandbox is suspended since it had nothing to do, so that only a request resumes it.
	Asleep bool `json:"asleep,omitempty"`
	// LastUsage is what its metrics show while it is asleep.
	LastUsage ResourceUsage `json:"lastUsage,omitzero"`
	// Reboots counts the times that the sandbox resumed with its files but without its processes.
	Reboots int `json:"reboots,omitempty"`
	// Emulated says that the sandbox's latest machine ran in software, with no hardware boundary.
	Emulated bool `json:"emulated,omitempty"`
	// MachineID and MachineBinary are set while the sandbox has a machine.
	MachineID     string `json:"machineID,omitempty"`
	MachineBinary string `json:"machineBinary,omitempty"`
	// Node is the sandbox's owner in a cluster, if it has one. It is stored in a column of its own.
	Node string `json:"node,omitempty"`
}

// ExpiresAt is when a paused sandbox is deleted, if ever.
func (s Sandbox) ExpiresAt() *time.Time {
	trust := s.Settings.Trust
	switch {
	case s.State != Paused:
	case s.Settings.Retention != 0:
		return new(trust.Bound(s.EndAt.Add(s.Settings.Retention)))
	case !trust.EndsBy.IsZero():
		return &trust.EndsBy
	}
	return nil
}

// IdlesFirst reports whether a sandbox that is not used again reaches its idle timeout no later than its deadline.
func (s Sandbox) IdlesFirst() bool {
	return s.Settings.IdleTimeout > 0 && !s.LastUsed.Add(s.Settings.IdleTimeout).After(s.EndAt)
}

// DueAt is when a sandbox that is not used again is paused or killed.
func (s Sandbox) DueAt() time.Time {
	// One that waits for room is not idle: it would be working if it could.
	if s.IdlesFirst() && (s.State != Suspended || s.Asleep) {
		return s.LastUsed.Add(s.Settings.IdleTimeout)
	}
	return s.EndAt
}

// Wakes reports whether traffic resumes a sandbox that has no machine.
func (s Sandbox) Wakes() bool {
	return s.State == Suspended || s.State == Paused && s.Settings.AutoResume && s.Spec.Snapshot.HasMemory()
}

// VolumeMount puts a volume at a path of a sandbox.
type VolumeMount struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Path     string `json:"path"`
}
