package template

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// AssignTags points tags at the build that target names, and returns them as they are stored.
func (s *Service) AssignTags(
	ctx context.Context, project, target string, texts []string,
) (buildID string, tags []string, err error) {
	if tags, err = parseTags(texts); err != nil {
		return "", nil, err
	}
	template, ref, err := s.find(ctx, project, target)
	if err != nil {
		return "", nil, err
	}
	err = s.retag(ctx, template.ID, func() error {
		build, err := s.Store.TaggedBuild(ctx, project, template.ID, ref.tagOrDefault())
		if errors.Is(err, db.ErrNotFound) {
			return s.explainMissing(ctx, project, target)
		}
		if err != nil {
			return err
		}
		buildID = build.ID
		return s.Store.SetTags(ctx, build, tags, time.Now())
	})
	return buildID, tags, err
}

// RemoveTags removes tags from a template. A build is deleted with its last tag.
func (s *Service) RemoveTags(ctx context.Context, project, name string, texts []string) error {
	tags, err := parseTags(texts)
	if err != nil {
		return err
	}
	if slices.Contains(tags, DefaultTag) {
		return apierr.New(apierr.Invalid, "the tag %s can be moved, but not removed; delete the template instead", DefaultTag)
	}
	template, _, err := s.find(ctx, project, name)
	if err != nil {
		return err
	}
	return s.deleteTags(ctx, template.Template, tags)
}

func (s *Service) deleteTags(ctx context.Context, template model.Template, tags []string) error {
	err := s.retag(ctx, template.ID, func() error { return s.Store.DeleteTags(ctx, template.ID, tags) })
	if errors.Is(err, db.ErrNotFound) {
		return NotFound(template.Name + ":" + strings.Join(tags, ","))
	}
	return err
}

// Delete removes one tag of a template or snapshot, or all of it if text names no tag.
func (s *Service) Delete(ctx context.Context, project, text string) error {
	template, ref, err := s.find(ctx, project, text)
	if err != nil {
		return err
	}
	if ref.tag != "" {
		return s.deleteTags(ctx, template.Template, []string{ref.tag})
	}
	err = s.retag(ctx, template.ID, func() error { return s.Store.DeleteTemplate(ctx, template.Template) })
	if errors.Is(err, db.ErrTemplateInUse) {
		return apierr.New(apierr.Invalid,
			"template %s cannot be deleted while running or paused sandboxes use it; kill them first", template.Name)
	}
	if err == nil {
		s.interrupt(errors.New("the template was deleted"), func(each model.Attempt) bool {
			return each.Template.ID == template.ID
		})
	}
	return err
}

// Publish lets other projects use a template as "project/name", or stops them.
func (s *Service) Publish(ctx context.Context, project, name string, public bool) (model.Template, error) {
	template, _, err := s.find(ctx, project, name)
	if err != nil {
		return model.Template{}, err
	}
	if template.Kind == model.KindSnapshot {
		return model.Template{}, apierr.New(apierr.Invalid,
			"%s is a snapshot, which may hold its sandbox's secrets; only a template can be public", template.Name)
	}
	return template.Template, s.Store.PublishTemplate(ctx, template.ID, public)
}

// retag changes a template's builds or tags, and then drops the pools and memory snapshots of builds that are gone.
func (s *Service) retag(ctx context.Context, templateID string, change func() error) error {
	ctx = context.WithoutCancel(ctx)
	s.retagMu.Lock()
	defer s.retagMu.Unlock()
	before, err := s.Store.Builds(ctx, templateID)
	if err == nil {
		err = change()
	}
	if err != nil {
		return err
	}
	defer s.Artifacts.CollectSoon()
	defer s.syncPoolsLocked()
	after, err := s.Store.Builds(ctx, templateID)
	if err != nil {
		return nil //nolint:nilerr // The change is made, and pools and memory snapshots that nobody uses expire.
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(kept model.Build) bool { return kept.ID == old.ID }) {
			s.Pools.Drop(old.ID)
		}
		if !slices.ContainsFunc(after, func(kept model.Build) bool { return warmIDOf(kept) == warmIDOf(old) }) {
			s.Warmer.Drop(old.Source())
		}
	}
	return nil
}

func warmIDOf(build model.Build) string { return cmp.Or(build.WarmID, build.ID) }
