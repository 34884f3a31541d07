package model

// Origin says where a snapshot comes from. It is stored as JSON.
type Origin struct {
	// Owner is the caller that took it, or empty for an admin.
	Owner string `json:"owner,omitempty"`
	// Profile is that of the sandbox that was saved.
	Profile string `json:"profile,omitempty"`
}

// MachineSpec is everything that a machine is made from.
type MachineSpec struct {
	Runtime string `json:"runtime"`
	// Image is the digest of the root image.
	Image string `json:"image"`
	// Arch is the image's, and is recorded only in a cluster.
	Arch    string            `json:"arch,omitempty"`
	Size    Size              `json:"size"`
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
func (b MachineSpec) Needs() Platform {
	if b.Snapshot.HasMemory() {
		return Platform{Arch: b.Arch, Features: b.Snapshot.CPU}
	}
	return Platform{Arch: b.Arch}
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
	TemplateID string      `json:"templateID"`
	Alias      string      `json:"alias,omitempty"`
	BuildID    string      `json:"buildID"`
	Spec       MachineSpec `json:"blueprint"`
	// WarmID names an earlier, equal build, whose cached memory snapshot serves this one too.
	WarmID string `json:"warmID,omitempty"`
}

// HasService reports whether a fresh boot runs a start command or a ready command.
func (b MachineSpec) HasService() bool { return b.StartCmd != "" || b.ReadyCmd != "" }
