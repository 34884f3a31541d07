package model

import (
	"time"

	"cubby/internal/util/hostname"
)

type Task struct {
	ID      string `json:"id"`
	Project string `json:"project"`
	// Owner names the caller that created the task.
	Owner    string            `json:"owner"`
	Session  string            `json:"session,omitempty"`
	Command  string            `json:"command"`
	Metadata map[string]string `json:"metadata,omitempty"`
	Place    TaskPlace         `json:"place"`
	Retries  int               `json:"retries,omitempty"`
	// RetryAny extends the retries to failures of the task's own command.
	RetryAny   bool      `json:"retryAny,omitempty"`
	WebhookURL string    `json:"webhookURL,omitempty"`
	CreatedAt  time.Time `json:"createdAt"`
	Deadline   time.Time `json:"deadline"`

	// Status is what users see, and Phase how far the attempt has come.
	Status    string    `json:"status"`
	Phase     string    `json:"phase"`
	Attempt   int       `json:"attempt"`
	SandboxID string    `json:"sandboxID"`
	Resumed   bool      `json:"resumed,omitempty"`
	StartedAt time.Time `json:"startedAt,omitzero"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
	// Reboots is the sandbox's reboot count when this attempt got the sandbox.
	Reboots int `json:"reboots,omitempty"`
	// Stale maps the path of each artifact that existed before the command to its version.
	Stale   map[string]string `json:"stale,omitempty"`
	Outcome TaskOutcome       `json:"outcome,omitzero"`

	// These have columns of their own.
	Log       TaskLog      `json:"-"`
	Cancelled bool         `json:"-"`
	Delivery  TaskDelivery `json:"-"`
}

// Ended reports whether the task's status is final.
func (t Task) Ended() bool { return !t.EndedAt.IsZero() }

// TaskPlace is what a task asks of its sandbox. The tasks of a session share one.
type TaskPlace struct {
	Template string `json:"template,omitempty"`
	Profile  string `json:"profile,omitempty"`
	Runtime  string `json:"runtime,omitempty"`
	Size     Size   `json:"size,omitzero"`
	GitURL   string `json:"gitURL,omitempty"`
	GitRef   string `json:"gitRef,omitempty"`
	// Headers are set on requests to each host. Their secrets are still placeholders.
	Headers map[hostname.Pattern]map[string]string `json:"headers,omitempty"`
}

// TaskOutcome is how an attempt went. It succeeded if it has no Code.
type TaskOutcome struct {
	Code      string         `json:"code,omitempty"`
	Message   string         `json:"message,omitempty"`
	ExitCode  *int           `json:"exitCode,omitempty"`
	Artifacts []TaskArtifact `json:"artifacts,omitempty"`
}

// TaskArtifact is a file that a task left.
type TaskArtifact struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// TaskLog says how much of a task's output is stored.
type TaskLog struct {
	// Events is the id of the newest event, and Sealed that of the newest in a blob.
	Events int64 `json:"events"`
	Sealed int64 `json:"sealed"`
	// StoredBytes is the size of all events, and TailBytes of those not sealed.
	StoredBytes int64 `json:"storedBytes"`
	TailBytes   int64 `json:"tailBytes"`
	OutputBytes int64 `json:"outputBytes"`
	// Offset is how much has been taken from the sandbox's current job.
	Offset uint64 `json:"offset"`
	// Partial holds, for stdout and stderr, the start of a character that has yet to be completed.
	Partial [2][]byte `json:"partial,omitzero"`
}

// TaskDelivery is how far a task's webhook has come.
type TaskDelivery struct {
	Attempts  int    `json:"attempts,omitempty"`
	Over      bool   `json:"over,omitempty"`
	LastError string `json:"lastError,omitempty"`
}
