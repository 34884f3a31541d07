package store

import (
	"time"

	"cubby/internal/runtime"
)

// The types in this file are stored as JSON, so a field is never renamed or removed.

// Blueprint is everything that a machine is made from.
type Blueprint struct {
	Runtime string `json:"runtime"`
	// Image is the digest of the root image.
	Image string `json:"image"`
	// Arch is the image's, and is recorded only in a cluster.
	Arch    string            `json:"arch,omitempty"`
	Size    runtime.Size      `json:"size"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// StartCmd runs at every fresh boot, which is done once ReadyCmd succeeds.
	StartCmd string `json:"startCmd,omitempty"`
	ReadyCmd string `json:"readyCmd,omitempty"`
	// StartEnv holds further variables for those two.
	StartEnv map[string]string `json:"startEnv,omitempty"`
	// Snapshot is saved state on top of the image, if there is any.
	Snapshot Snapshot `json:"snapshot,omitzero"`
	// SavedBy is set for a snapshot that a caller took.
	SavedBy Origin `json:"savedBy,omitzero"`
}

// Needs is what a node must offer to make the machine.
func (b Blueprint) Needs() runtime.Platform {
	if b.Snapshot.HasMemory() {
		return runtime.Platform{Arch: b.Arch, Features: b.Snapshot.CPU}
	}
	return runtime.Platform{Arch: b.Arch}
}

// Snapshot names a folder of saved state.
type Snapshot struct {
	ID string `json:"id"`
	// Binary is the digest of the only build that can restore the memory. It is
	// empty if only files were kept.
	Binary string `json:"binary,omitempty"`
	// CPU is runtime.Platform.Features of the node of a cluster that saved the memory.
	CPU string `json:"cpu,omitempty"`
	// Volumes says that the memory may recall volume mounts.
	Volumes bool `json:"volumes,omitempty"`
	// MemoryBytes is what a restore takes of the host's memory, if the build that saved it recorded that.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
	// Bytes is what it takes of the disk.
	Bytes int64 `json:"bytes,omitempty"`
}

// HasMemory reports whether running processes were saved.
func (s Snapshot) HasMemory() bool { return s.Binary != "" }

// Source is a build of a template: what a sandbox is created from.
type Source struct {
	TemplateID string    `json:"templateID"`
	Alias      string    `json:"alias,omitempty"`
	BuildID    string    `json:"buildID"`
	Blueprint  Blueprint `json:"blueprint"`
	// WarmID names an earlier, equal build, whose cached memory snapshot serves this one too.
	WarmID string `json:"warmID,omitempty"`
}

// State is where a sandbox is in its life. One that has ended has no record.
type State string

const (
	// Starting is not yet acknowledged, and is undone after a crash.
	Starting State = "starting"
	// Running has a machine.
	Running State = "running"
	// Paused has a snapshot.
	Paused State = "paused"
	// Suspended was saved because the server stopped, or lacked memory. To users it still runs.
	Suspended State = "suspended"
)

// Settings is what the creator of a sandbox chose. A fork inherits it.
type Settings struct {
	Metadata map[string]string `json:"metadata,omitempty"`
	Env      map[string]string `json:"env,omitempty"`
	// Lifetime is the timeout given at creation.
	Lifetime           time.Duration `json:"lifetime"`
	AutoPause          bool          `json:"autoPause,omitempty"`
	AutoPauseFilesOnly bool          `json:"autoPauseFilesOnly,omitempty"`
	AutoResume         bool          `json:"autoResume,omitempty"`
	// Retention is how long it is kept once paused. Zero is for ever.
	Retention time.Duration `json:"retention,omitempty"`
	Volumes   []VolumeMount `json:"volumes,omitempty"`
	Trust     Trust         `json:"trust,omitzero"`
	Network   Network       `json:"network,omitzero"`
}

// Sandbox is the record of one sandbox. Its blueprint's snapshot is the one
// that it is paused in, and empty while it runs.
type Sandbox struct {
	ID      string `json:"id"`
	Project string `json:"project"`
	State   State  `json:"state"`
	Source
	Settings  Settings  `json:"settings"`
	StartedAt time.Time `json:"startedAt"`
	// RunningSince is the last create or resume, from which the longest life counts.
	RunningSince time.Time `json:"runningSince"`
	// EndAt is the deadline; for a paused sandbox, when it was paused.
	EndAt time.Time `json:"endAt"`
	// Reboots counts the times that it went on with its files, and without its processes.
	Reboots int `json:"reboots,omitempty"`
	// Emulated says that its latest machine ran in software, with no hardware boundary.
	Emulated bool `json:"emulated,omitempty"`
	// MachineID and MachineBinary are set while it has a machine.
	MachineID     string `json:"machineID,omitempty"`
	MachineBinary string `json:"machineBinary,omitempty"`
	// Node is its owner in a cluster, if it has one. The store keeps that in a column.
	Node string `json:"node,omitempty"`
}

// ExpiresAt is when a paused sandbox is deleted, if ever.
func (s Sandbox) ExpiresAt() *time.Time {
	switch trust := s.Settings.Trust; {
	case s.State != Paused:
	case s.Settings.Retention != 0:
		return new(trust.Bound(s.EndAt.Add(s.Settings.Retention)))
	case !trust.EndsBy.IsZero():
		return &trust.EndsBy
	}
	return nil
}

// Wakes reports whether traffic brings back a sandbox that has no machine.
func (s Sandbox) Wakes() bool {
	return s.State == Suspended || s.State == Paused && s.Settings.AutoResume && s.Blueprint.Snapshot.HasMemory()
}
