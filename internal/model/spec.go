package model

import "io"

// Origin says where a snapshot comes from.
type Origin struct {
	// Owner is the caller that took the snapshot, or empty for an admin.
	Owner string `json:"owner,omitempty"`
	// Profile is the profile of the sandbox that was saved.
	Profile string `json:"profile,omitempty"`
}

// MachineSpec is everything that a machine is made from.
type MachineSpec struct {
	Runtime string `json:"runtime"`
	// Image is the digest of the root image.
	Image string `json:"image"`
	// Arch is the image's architecture, and is recorded only in a cluster.
	Arch    string            `json:"arch,omitempty"`
	Size    Size              `json:"size"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// StartCmd runs at every fresh boot, which is done once ReadyCmd succeeds.
	StartCmd string `json:"startCmd,omitempty"`
	ReadyCmd string `json:"readyCmd,omitempty"`
	// StartEnv holds further variables for StartCmd and ReadyCmd.
	StartEnv map[string]string `json:"startEnv,omitempty"`
	// Snapshot is saved state on top of the image, if there is any.
	Snapshot Snapshot `json:"snapshot,omitzero"`
	// SavedBy is set for a snapshot that a caller took.
	SavedBy Origin `json:"savedBy,omitzero"`
}

// Needs is what a node must offer to make the machine.
func (s MachineSpec) Needs() Platform {
	if s.Snapshot.HasMemory() {
		return Platform{Arch: s.Arch, Features: s.Snapshot.CPU}
	}
	return Platform{Arch: s.Arch}
}

// Snapshot names a folder of saved state.
type Snapshot struct {
	ID string `json:"id"`
	// Binary is the digest of the only Cubby binary that can restore the memory. It is empty if only files were saved.
	Binary string `json:"binary,omitempty"`
	// CPU is the Platform.Features of the cluster node that saved the memory.
	CPU string `json:"cpu,omitempty"`
	// Volumes says that volumes may have been mounted when the memory was saved.
	Volumes bool `json:"volumes,omitempty"`
	// MemoryBytes is how much host memory a restore needs. It is zero if the saving binary did not record that.
	MemoryBytes int64 `json:"memoryBytes,omitempty"`
	// Bytes is the snapshot's size on disk.
	Bytes int64 `json:"bytes,omitempty"`
}

// HasMemory reports whether running processes were saved.
func (s Snapshot) HasMemory() bool { return s.Binary != "" }

// Source is a build of a template: what a sandbox is created from.
type Source struct {
	TemplateID string      `json:"templateID"`
	Alias      string      `json:"alias,omitempty"`
	BuildID    string      `json:"buildID"`
	Spec       MachineSpec `json:"blueprint"`
	// WarmID names an earlier, equal build, whose cached memory snapshot serves this one too.
	WarmID string `json:"warmID,omitempty"`
}

// HasService reports whether a fresh boot runs a start command or a ready command.
func (s MachineSpec) HasService() bool { return s.StartCmd != "" || s.ReadyCmd != "" }

// SaveTarget says what Machine.Save writes. Both parts show the same instant.
type SaveTarget struct {
	// Memory is an existing folder for the whole state, files included.
	Memory string
	// Files receives the changes to the image, as the tar of an overlay's upper layer.
	Files io.Writer
}
