package model

import "time"

type AttemptStatus string

// The statuses, as the API spells them. An attempt waits until its recipe is sent.
const (
	AttemptWaiting  AttemptStatus = "waiting"
	AttemptBuilding AttemptStatus = "building"
	AttemptReady    AttemptStatus = "ready"
	AttemptFailed   AttemptStatus = "error"
)

// Attempt is one run of a template build. The resulting Build gets the same id.
type Attempt struct {
	ID                   string
	Template             Template
	Status               AttemptStatus
	CreatedAt, UpdatedAt time.Time
	// Size is the requested size, which may have zeros, until the attempt is ready.
	Size Size
	// Runtime may likewise be empty until then.
	Runtime string
	// Tags lists the tags that the build will get.
	Tags                []string
	FailedStage, Reason string
}

// LogLine is one line of an attempt's log.
type LogLine struct {
	At                    time.Time
	Level, Stage, Message string
}

// Build is one version of a template, as one of its tags shows it.
type Build struct {
	ID            string
	Template      Template
	Tag           string
	SourceSandbox string
	CreatedAt     time.Time
	Spec          MachineSpec
	// WarmID is as in Source.
	WarmID string
	// Bytes is what the build adds to its project's storage. It is written, but not read back.
	Bytes int64
}

// Source returns the build in the form that a sandbox's record stores.
func (b Build) Source() Source {
	source := Source{TemplateID: b.Template.ID, BuildID: b.ID, WarmID: b.WarmID, Spec: b.Spec}
	if b.Template.Name != b.Template.ID {
		source.Alias = b.Template.Name
	}
	return source
}

// TemplateKind says how a template's builds are made.
type TemplateKind string

const (
	// KindSnapshot is a template whose builds are saved sandboxes.
	KindSnapshot TemplateKind = "snapshot"
	// KindRecipe is a template whose builds are made by steps.
	KindRecipe TemplateKind = "recipe"
)

// Template is a name for a series of builds.
type Template struct {
	ID, Project string
	// Name equals ID for a template that was given no name.
	Name string
	Kind TemplateKind
	// Owner is as in Origin. Only the owner may add builds to the template.
	Owner string
}

// TemplateDetail is a template with its history.
type TemplateDetail struct {
	Template
	// Public lets other projects create sandboxes and templates from it.
	Public                 bool
	CreatedAt              time.Time
	BuildCount, SpawnCount int64
	LastSpawnedAt          *time.Time
}

// Tag is a name for one build of a template.
type Tag struct {
	Name, BuildID string
	CreatedAt     time.Time
}

// SnapshotID is how clients name a build that is a snapshot. It is valid wherever a template's name is.
func (b Build) SnapshotID() string {
	if b.Template.Name == b.Template.ID {
		return b.Template.ID + ":" + b.Tag
	}
	return b.Template.Project + "/" + b.Template.Name + ":" + b.Tag
}
