package sandbox

import (
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// Not every sandbox's memory can be saved. A request that does not mention
// memory then keeps the files, and one that asks for it is refused. The refusal
// is never a conflict, which the SDKs take for a sandbox that is paused already.

func refuseMemory(format string, args ...any) error {
	return apierr.New(apierr.Invalid, format, args...).WithCode("memory_unsupported")
}

// SaveOptions says what a pause or a snapshot is asked to hold. Its zero value is all that can be saved.
type SaveOptions struct {
	FilesOnly bool
	// NeedsMemory refuses a sandbox whose memory cannot be saved.
	NeedsMemory bool
}

func (k SaveOptions) isMetBy(saved model.Snapshot) bool {
	if saved.HasMemory() {
		return !k.FilesOnly
	}
	return !k.NeedsMemory
}

func describeSaved(memory bool) string {
	if memory {
		return " with its memory"
	}
	return " with its files only"
}

// chooseMemory says whether a save keeps memory. If it cannot, the note ends the event that tells of the save.
func (m *Manager) chooseMemory(record model.Sandbox, asked SaveOptions) (memory bool, note string, err error) {
	if asked.FilesOnly {
		return false, "", nil
	}
	why := m.config.Runtimes.WhyNoMemory(record)
	switch {
	case why == "":
		return true, "", nil
	case asked.NeedsMemory:
		return false, "", refuseMemory("sandbox %s was not saved, and keeps running: %s. "+
			"Save its files with memory: false (keep_memory=False in an older SDK)", record.ID, why)
	}
	return false, ", with its files only, since " + why, nil
}

// checkRestorable refuses saved memory that could not be given the sandbox's volumes.
func (m *Manager) checkRestorable(record model.Sandbox) error {
	if record.Spec.Snapshot.HasMemory() && m.config.Runtimes.NeedsBoot(record) {
		return refuseMemory("the runtime %s mounts the volume %s only at a fresh boot, and the snapshot holds memory; "+
			"use one that was taken with memory: false", record.Spec.Runtime, record.Settings.Volumes[0].Name)
	}
	return nil
}

// checkAutoPause refuses a new sandbox's settings that count on memory which it could not save.
func (m *Manager) checkAutoPause(record model.Sandbox, pauseNeedsMemory bool) error {
	switch why := m.config.Runtimes.WhyNoMemory(record); {
	case why == "":
	case record.Settings.AutoResume:
		return refuseMemory("autoResume needs saved memory, and %s; leave it out, and resume the sandbox with connect", why)
	case record.Settings.AutoPause && pauseNeedsMemory:
		return refuseMemory("autoPauseMemory is true, and %s; set it to false (keep_memory: False in an older SDK)", why)
	}
	return nil
}
