package model

import (
	"time"
)

// Key describes an API key. The key itself is never stored.
type Key struct {
	Project, Name string
	Admin         bool
	// Profiles are those that a key which is no admin's may use. The first is its default.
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

// Quota bounds a project. What is nil has no bound. It is stored as JSON.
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
	// OverQuota marks a refusal that waiting can cure.
	OverQuota = "quota_exceeded"
	// QuotaTooSmall marks one that only a larger quota can.
	QuotaTooSmall = "quota_too_small"
)

// QuotaUsage is what a project has now, of what its quota bounds.
type QuotaUsage struct {
	Sandboxes, CPUs, MemoryMB, StorageBytes int64
}

// Secret is the record of a credential. The store sees its value only encrypted.
type Secret struct {
	ID, Project, Name string
	// Reference is what a placeholder calls it.
	Reference string
	Version   int
	Sealed    string
	// Hosts are the only ones that may be sent it. With none it is unbound.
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
