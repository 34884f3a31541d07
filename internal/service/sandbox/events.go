package sandbox

import (
	"log/slog"

	"cubby/internal/model"
)

// Kinds of event that other services look for in a sandbox's log.
const (
	// EventStranded tells of a suspended sandbox that could not be resumed, and is paused instead.
	EventStranded   = "stranded"
	eventSlept      = "slept"
	eventSwappedOut = "swapped_out"
)

// SuspensionEvents are the kinds of event that tell of a running sandbox which the server has interrupted, to resume later.
var SuspensionEvents = []string{string(model.Suspended), eventSwappedOut}

func infoEvent(kind, message string) model.Event {
	return model.Event{At: model.Now(), Level: "info", Kind: kind, Message: message}
}

func errorEvent(kind, message string) model.Event {
	return model.Event{At: model.Now(), Level: "error", Kind: kind, Message: message}
}

// report writes a failure to both the sandbox's log and the server's.
func (m *Manager) report(record model.Sandbox, kind, message string) {
	slog.Warn(message, "sandbox", record.ID)
	if err := m.config.DB.AddEvents(m.ctx, record, errorEvent(kind, message)); err != nil {
		slog.Error("cannot write to a sandbox's log", "sandbox", record.ID, "error", err)
	}
}
