package model

import "time"

// Key describes an API key. The key itself is never stored.
type Key struct {
	Project, Name string
	Admin         bool
	// Profiles lists the profiles that a non-admin key may use. The first is its default.
	Profiles  []string
	CreatedAt time.Time
}

// Project is a tenant.
type Project struct {
	Name      string
	Quota     Quota
	CreatedAt time.Time
	Deleted   bool
}

// Quota limits a project. A nil field means no limit.
type Quota struct {
	Sandboxes       *int64 `json:"sandboxes,omitempty"`
	CPUs            *int64 `json:"cpus,omitempty"`
	MemoryMB        *int64 `json:"memoryMB,omitempty"`
	StorageMB       *int64 `json:"storageMB,omitempty"`
	StartsPerMinute *int64 `json:"startsPerMinute,omitempty"`
	StartsPerHour   *int64 `json:"startsPerHour,omitempty"`
	StartsPerDay    *int64 `json:"startsPerDay,omitempty"`
}

const (
	// OverQuota is the code of a quota error that may clear with time.
	OverQuota = "quota_exceeded"
	// QuotaTooSmall is the code of a quota error that needs a larger quota.
	QuotaTooSmall = "quota_too_small"
)

// QuotaUsage is a project's current use of the resources that its quota limits.
type QuotaUsage struct {
	Sandboxes, CPUs, MemoryMB, StorageBytes int64
}

// Secret is the record of a credential. The store sees its value only encrypted.
type Secret struct {
	ID, Project, Name string
	// Reference is the secret's name in a placeholder.
	Reference string
	Version   int
	Sealed    string
	// Hosts lists the only hosts that may receive the secret. With none, the secret is unbound.
	Hosts                []string
	Metadata             map[string]string
	CreatedAt, UpdatedAt time.Time
}

// Usage is what a project used in one hour.
type Usage struct {
	Project string
	Hour    time.Time
	Starts  int64
	// CPU and memory are the sandboxes' sizes, not their load.
	RunningSeconds, CPUSeconds, MemoryGBSeconds, StorageGBSeconds float64
}

// Volume is the record of a folder that outlives sandboxes.
type Volume struct {
	ID, Project, Name string
	SizeMB            int
	CreatedAt         time.Time
	// In a cluster, either Node has the volume's disk, or the bucket has it under the name OffloadedAs.
	Node, OffloadedAs string
}
