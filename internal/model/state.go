package model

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
