package template

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

type Summary struct {
	model.TemplateDetail
	BuiltIn bool
	Aliases []string
	Tags    []model.Tag
	// Shown is the build with the default tag, or else any tagged build, or else Latest.
	Shown, Latest model.Attempt
}

// Describe finds a built-in template, or one of the project's templates or snapshots.
func (s *Service) Describe(ctx context.Context, project, text string) (Summary, error) {
	if builtIn := s.builtInNamed(project, text); builtIn != nil {
		return builtIn.summary(s.Runtime), nil
	}
	template, _, err := s.find(ctx, project, text)
	if err != nil {
		return Summary{}, err
	}
	return s.summarize(ctx, template)
}

// List returns a page of a project's own templates, newest first.
func (s *Service) List(ctx context.Context, project string, page db.Page) ([]Summary, string, error) {
	templates, next, err := s.Store.Templates(ctx, project, page)
	summaries := make([]Summary, len(templates))
	for i := 0; err == nil && i < len(templates); i++ {
		summaries[i], err = s.summarize(ctx, templates[i])
	}
	return summaries, next, err
}

// BuiltIns describes the templates that every project has.
func (s *Service) BuiltIns() (all []Summary) {
	for _, template := range s.recipes {
		all = append(all, template.summary(s.Runtime))
	}
	return all
}

func (s *Service) summarize(ctx context.Context, template model.TemplateDetail) (summary Summary, err error) {
	summary = Summary{TemplateDetail: template, Aliases: []string{template.Name}}
	if summary.Tags, err = s.Store.Tags(ctx, template.ID); err != nil {
		return summary, err
	}
	latest, _, err := s.Attempts(ctx, template.Template, db.AttemptFilter{}, db.Page{Limit: 1})
	if len(latest) > 0 {
		summary.Shown, summary.Latest = latest[0], latest[0]
	}
	if err != nil || len(summary.Tags) == 0 {
		return summary, err
	}
	tag := summary.Tags[max(slices.IndexFunc(summary.Tags, func(tag model.Tag) bool { return tag.Name == DefaultTag }), 0)]
	shown, _, err := s.Attempts(ctx, template.Template, db.AttemptFilter{ID: tag.BuildID}, db.Page{})
	if len(shown) > 0 {
		summary.Shown = shown[0]
	}
	if template.Kind == model.KindSnapshot {
		var build model.Build
		build, err = s.Store.Build(ctx, template.Project, tag.BuildID)
		summary.Shown = model.Attempt{
			ID: build.ID, Status: model.AttemptReady, CreatedAt: build.CreatedAt, UpdatedAt: build.CreatedAt,
			Size: build.Spec.Size, Runtime: build.Spec.Runtime,
		}
		summary.Latest = summary.Shown
	}
	return summary, err
}

// Attempts lists a page of a template's builds, finished or not, newest first.
func (s *Service) Attempts(
	ctx context.Context, template model.Template, filter db.AttemptFilter, page db.Page,
) ([]model.Attempt, string, error) {
	if len(filter.Statuses) > maxTags || len(filter.Tags) > maxTags {
		return nil, "", apierr.New(apierr.Invalid, "give at most %d statuses and %[1]d tags", maxTags)
	}
	attempts, next, err := s.Store.Attempts(ctx, template, filter, page)
	for i := range attempts {
		attempts[i].Size = sandbox.OverlaySize(sandbox.DefaultSize, attempts[i].Size)
	}
	return attempts, next, err
}

func (t *builtIn) summary(runtime string) Summary {
	t.mu.Lock()
	defer t.mu.Unlock()
	build := model.Attempt{
		ID: uuid.Nil.String(), Status: model.AttemptStatus(t.state.Status), Size: t.size, Runtime: runtime,
		CreatedAt: t.changedAt, UpdatedAt: t.changedAt,
	}
	summary := Summary{BuiltIn: true, Aliases: t.names()}
	summary.ID, summary.Name, summary.Public, summary.CreatedAt = t.name, t.name, true, t.changedAt
	switch t.state.Status {
	case Ready:
		build.ID = t.source.BuildID
		summary.Tags = []model.Tag{{Name: DefaultTag, BuildID: build.ID, CreatedAt: t.changedAt}}
	case Absent:
		build.Status = model.AttemptWaiting
	}
	summary.Shown, summary.Latest = build, build
	return summary
}
