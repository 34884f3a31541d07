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
	name, runtimeName, start := c.PathValue("name"), c.URL.Query().Get("runtime"), c.Method == http.MethodPost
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
	return replyPage(c, s.Templates.BuiltIns(), "", describeTemplate)
}

func (s *Services) listAllTemplates(c *call) error { return s.replyTemplates(c, db.Page{}) }

func (s *Services) listTemplates(c *call) error {
	page, err := c.page()
	if err != nil {
		return err
	}
	return s.replyTemplates(c, page)
}

func (s *Services) replyTemplates(c *call, page db.Page) error {
	summaries, next, err := s.Templates.List(c.Context(), c.project(), page)
	if err != nil {
		return err
	}
	return replyPage(c, summaries, next, describeTemplate)
}

func (s *Services) getTemplate(c *call) error {
	summary, err := s.Templates.Describe(c.Context(), c.project(), c.templateID())
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeTemplate(summary))
}

func (s *Services) findTemplateAlias(c *call) error {
	summary, err := s.Templates.Describe(c.Context(), c.project(), c.PathValue("alias"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, rest.TemplateAlias{TemplateID: summary.ID, Public: summary.Public})
}

func (s *Services) publishTemplate(c *call) error {
	var body rest.TemplateUpdate
	if err := c.decode(&body); err != nil {
		return err
	}
	if body.Public == nil {
		return apierr.New(apierr.Invalid, "public is missing")
	}
	published, err := s.Templates.Publish(c.Context(), c.project(), c.templateID(), *body.Public)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, rest.TemplateNames{Names: templateNames(published)})
}

func (s *Services) deleteTemplate(c *call) error {
	if err := s.checkOwnSnapshot(c, c.templateID()); err != nil {
		return err
	}
	return c.doneUnless(s.Templates.Delete(c.Context(), c.project(), c.templateID()))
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
		return s.listBuilds(c, summary)
	}
	return replyPage(c, summary.Tags, "", func(tag model.Tag) rest.TemplateTag {
		return rest.TemplateTag{Tag: tag.Name, BuildID: tag.BuildID, CreatedAt: tag.CreatedAt}
	})
}

func (s *Services) assignTags(c *call) error {
	var body rest.TagAssignment
	if err := c.decode(&body); err != nil {
		return err
	}
	buildID, tags, err := s.Templates.AssignTags(c.Context(), c.project(), body.Target, body.Tags)
	if err != nil {
		return err
	}
	c.target, c.detail = body.Target, strings.Join(tags, ", ")
	return c.reply(http.StatusCreated, rest.AssignedTags{BuildID: buildID, Tags: tags})
}

func (s *Services) removeTags(c *call) error {
	var body rest.TagRemoval
	if err := c.decode(&body); err != nil {
		return err
	}
	c.target, c.detail = body.Name, strings.Join(body.Tags, ", ")
	return c.doneUnless(s.Templates.RemoveTags(c.Context(), c.project(), body.Name, body.Tags))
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
