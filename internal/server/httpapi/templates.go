package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func (c *call) templateID() string { return c.PathValue("templateID") }

func (s *Services) prepareTemplate(c *call) (err error) {
	name, runtimeName, start := c.PathValue("name"), c.query("runtime"), c.Method == http.MethodPost
	// Each node prepares base for itself. One node builds the other templates, and every poll must show its progress.
	if !strings.EqualFold(name, template.Base) || runtimeName != "" {
		if err := s.Cluster.ProjectLeader(c.Context(), project.Default); err != nil {
			return err
		}
	}
	var preparation template.Preparation
	switch {
	case runtimeName == "":
		preparation, err = s.Templates.Preparation(name, start)
	case c.caller.Admin:
		preparation, err = s.Templates.PreparationUnder(c.Context(), c.project(), name, runtimeName, start)
	default:
		err = policy.Forbid("preparing for a runtime takes an admin's key, and %s is limited to profiles", c.caller.ID())
	}
	if err != nil {
		return err
	}
	body := rest.Preparation{
		Name: name, Status: rest.PreparationStatus(preparation.Status), Progress: append([]string{}, preparation.Progress...),
	}
	if preparation.Err != nil {
		body.Error = preparation.Err.Error()
	}
	return c.reply(http.StatusOK, body)
}

func (s *Services) listBuiltInTemplates(c *call) error {
	return c.reply(http.StatusOK, describeAll(s.Templates.BuiltIns(), describeTemplate))
}

func (s *Services) listAllTemplates(c *call) error {
	all, _, err := s.listTemplates(c, db.Page{})
	return c.ok(all, err)
}

func (s *Services) listTemplates(c *call, page db.Page) ([]rest.Template, string, error) {
	summaries, next, err := s.Templates.List(c.Context(), c.project(), page)
	return describeAll(summaries, describeTemplate), next, err
}

func (s *Services) getTemplate(c *call) error {
	summary, err := s.Templates.Describe(c.Context(), c.project(), c.templateID())
	return c.ok(describeTemplate(summary), err)
}

func (s *Services) findTemplateAlias(c *call) error {
	summary, err := s.Templates.Describe(c.Context(), c.project(), c.PathValue("alias"))
	return c.ok(rest.TemplateAlias{TemplateID: summary.ID, Public: summary.Public}, err)
}

func (s *Services) publishTemplate(c *call, body rest.TemplateUpdate) error {
	if body.Public == nil {
		return invalid("public is missing")
	}
	published, err := s.Templates.Publish(c.Context(), c.project(), c.templateID(), *body.Public)
	return c.ok(rest.TemplateNames{Names: templateNames(published)}, err)
}

func (s *Services) deleteTemplate(c *call) error {
	name := c.templateID()
	// A caller who is no admin is limited to its own snapshots.
	if !c.caller.Admin {
		summary, err := s.Templates.Describe(c.Context(), c.project(), name)
		if err := db.IgnoreDamage(err); err != nil {
			return err
		}
		if !c.caller.Owns(summary.Owner) {
			return apierr.New(apierr.NotFound, "snapshot %.200q was not found among those of %s", name, c.caller.ID())
		}
	}
	return c.done(s.Templates.Delete(c.Context(), c.project(), name))
}

// listTagsOrBuilds is one route, since a pattern for either would be ambiguous beside that of aliases.
func (s *Services) listTagsOrBuilds(c *call) error {
	list := c.PathValue("list")
	if list != "tags" && list != "builds" {
		return apierr.New(apierr.NotFound, "Cubby has no route GET %.200s", c.URL.EscapedPath())
	}
	summary, err := s.Templates.Describe(c.Context(), c.project(), c.templateID())
	if err != nil {
		return err
	}
	if list == "builds" {
		return s.listBuilds(summary)(c)
	}
	return c.reply(http.StatusOK, describeAll(summary.Tags, func(tag model.Tag) rest.TemplateTag {
		return rest.TemplateTag{Tag: tag.Name, BuildID: tag.BuildID, CreatedAt: tag.CreatedAt}
	}))
}

func (s *Services) assignTags(c *call, body rest.TagAssignment) error {
	buildID, tags, err := s.Templates.AssignTags(c.Context(), c.project(), body.Target, body.Tags)
	if err != nil {
		return err
	}
	c.target, c.detail = body.Target, strings.Join(tags, ", ")
	return c.reply(http.StatusCreated, rest.AssignedTags{BuildID: buildID, Tags: tags})
}

func (s *Services) removeTags(c *call, body rest.TagRemoval) error {
	c.target, c.detail = body.Name, strings.Join(body.Tags, ", ")
	return c.done(s.Templates.RemoveTags(c.Context(), c.project(), body.Name, body.Tags))
}

func templateNames(of model.Template) []string {
	if of.Project == "" {
		return []string{of.Name}
	}
	return []string{of.Project + "/" + of.Name}
}

func describeTemplate(summary template.Summary) rest.Template {
	shown := summary.Shown
	body := rest.Template{
		TemplateID: summary.ID, Names: templateNames(summary.Template), Aliases: summary.Aliases,
		Public: summary.Public, IsDefault: summary.BuiltIn, Runtime: shown.Runtime,
		BuildID: shown.ID, BuildStatus: rest.BuildStatus(shown.Status), BuildCount: summary.BuildCount,
		CPUCount: shown.Size.CPUs, MemoryMB: shown.Size.MemoryMB, DiskSizeMB: shown.Size.DiskMB,
		EnvdVersion: agentapi.EnvdVersion,
		CreatedAt:   summary.CreatedAt, UpdatedAt: summary.Latest.UpdatedAt,
		SpawnCount: summary.SpawnCount, LastSpawnedAt: summary.LastSpawnedAt,
		Tags:        describeAll(summary.Tags, func(tag model.Tag) string { return tag.Name }),
		LatestBuild: describeBuild(summary.Latest, summary.Tags),
	}
	if build := describeBuild(shown, summary.Tags); slices.Contains(build.Tags, template.DefaultTag) {
		body.DefaultBuild = &build
	}
	return body
}
