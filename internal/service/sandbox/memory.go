package sandbox

import (
	"fmt"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// Not every sandbox's memory can be saved. A request that does not mention
// memory then keeps the files, and one that asks for it is refused. The refusal
// is never a conflict, which the SDKs take for a sandbox that is paused already.

func refuseMemory(format string, args ...any) error {
	return apierr.New(apierr.Invalid, format, args...).WithCode("memory_unsupported")
}

// SavesMemory reports whether a sandbox can be forked, and paused with its processes.
func (m *Manager) SavesMemory(record model.Sandbox) bool { return m.whyNoMemory(record) == "" }

func (m *Manager) whyNoMemory(record model.Sandbox) string {
	switch name := record.Spec.Runtime; {
	case !m.Capabilities(name).MemorySnapshots:
		return fmt.Sprintf("the runtime %s cannot save memory", name)
	case m.needsBoot(record):
		return fmt.Sprintf("the runtime %s cannot save memory while the volume %s is mounted", name, record.Settings.Volumes[0].Name)
	}
	return ""
}

// needsBoot reports whether a sandbox's volumes rule out a machine that is pooled or restored.
func (m *Manager) needsBoot(record model.Sandbox) bool {
	return len(record.Settings.Volumes) > 0 && m.Capabilities(record.Spec.Runtime).SharesNeedBoot
}

// memoryIfPossible says whether a save keeps memory. If it cannot, the note ends the event that tells of the save.
func (m *Manager) memoryIfPossible(record model.Sandbox) (memory bool, note string) {
	if why := m.whyNoMemory(record); why != "" {
		return false, ", with its files only, since " + why
	}
	return true, ""
}

// SaveOptions says what a pause or a snapshot is asked to hold. Its zero value is all that can be saved.
type SaveOptions struct {
	FilesOnly bool
	// NeedsMemory refuses a sandbox whose memory cannot be saved.
	NeedsMemory bool `json:",omitzero"`
}

func (k SaveOptions) isMetBy(saved model.Snapshot) bool {
	if saved.HasMemory() {
		return !k.FilesOnly
	}
	return !k.NeedsMemory
}

func describeKept(memory bool) string {
	if memory {
		return " with its memory"
	}
	return " with its files only"
}

// chooseMemory is memoryIfPossible for a client's request.
func (m *Manager) chooseMemory(record model.Sandbox, asked SaveOptions) (memory bool, note string, err error) {
	if asked.FilesOnly {
		return false, "", nil
	}
	if why := m.whyNoMemory(record); why != "" && asked.NeedsMemory {
		return false, "", refuseMemory("sandbox %s was not saved, and keeps running: %s. Save its files with memory: false (keep_memory=False in an older SDK)", record.ID, why)
	}
	memory, note = m.memoryIfPossible(record)
	return memory, note, nil
}

func (m *Manager) checkForkable(record model.Sandbox) error {
	if why := m.whyNoMemory(record); why != "" {
		return refuseMemory("sandbox %s cannot be forked, since %s; take a snapshot of its files, and create sandboxes from that", record.ID, why)
	}
	return nil
}

// checkRestorable refuses saved memory that could not be given the sandbox's volumes.
func (m *Manager) checkRestorable(record model.Sandbox) error {
	if record.Spec.Snapshot.HasMemory() && m.needsBoot(record) {
		return refuseMemory("the runtime %s mounts the volume %s only at a fresh boot, and the snapshot holds memory; use one that was taken with memory: false",
			record.Spec.Runtime, record.Settings.Volumes[0].Name)
	}
	return nil
}

// checkLifecycle refuses a new sandbox's settings that count on memory which it could not save.
func (m *Manager) checkLifecycle(record model.Sandbox, pauseNeedsMemory bool) error {
	switch why := m.whyNoMemory(record); {
	case why == "":
	case record.Settings.AutoResume:
		return refuseMemory("autoResume needs saved memory, and %s; leave it out, and resume the sandbox with connect", why)
	case record.Settings.AutoPause && pauseNeedsMemory:
		return refuseMemory("autoPauseMemory is true, and %s; set it to false (keep_memory: False in an older SDK)", why)
	}
	return nil
}
