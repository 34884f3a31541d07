package httpapi

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template"
	"cubby/internal/service/template/build"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/util/apierr"
)

const maxLogPage = 1000

// levelsFrom lists the log levels that a minimum level selects. Nil selects all.
var levelsFrom = map[string][]string{"": nil, "debug": nil, "info": nil, "warn": {"warn", "error"}, "error": {"error"}}

func (s *Services) requestBuild(c *call, body rest.NewBuild) error {
	size, err := sandbox.NamedSize(body.Size, model.Size{CPUs: body.CPUCount, MemoryMB: body.MemoryMB, DiskMB: body.DiskSizeMB})
	if err != nil {
		return err
	}
	if body.MinFreeDiskMb > cmp.Or(size.DiskMB, sandbox.DefaultSize.DiskMB) {
		size.DiskMB = body.MinFreeDiskMb
	}
	attempt, err := s.Templates.RequestBuild(c.Context(), c.project(), cmp.Or(body.Name, body.Alias), body.Tags, size,
		body.Runtime)
	if err != nil {
		return err
	}
	owner, err := s.Store.Template(c.Context(), c.project(), attempt.Template.ID)
	if err != nil {
		return err
	}
	c.target, c.detail = owner.ID, owner.Name
	return c.reply(http.StatusAccepted, rest.RequestedBuild{
		TemplateID: owner.ID, BuildID: attempt.ID, Public: owner.Public,
		Names: templateNames(owner.Template), Aliases: []string{owner.Name}, Tags: attempt.Tags,
	})
}

func (s *Services) attemptOf(c *call) (model.Attempt, error) {
	return s.Templates.Attempt(c.Context(), c.project(), c.templateID(), c.PathValue("buildID"))
}

func (s *Services) startBuild(c *call) error {
	attempt, err := s.attemptOf(c)
	if err != nil {
		return err
	}
	plan, err := decodePlan(c)
	if err == nil {
		err = s.Templates.StartBuild(c.Context(), attempt, plan)
	}
	if (apierr.Is(err, apierr.Invalid) || apierr.Is(err, apierr.Forbidden)) && attempt.Status == model.AttemptWaiting {
		// The client gives up, so the build would otherwise wait for ever.
		return cmp.Or(s.Store.FailAttempt(c.Context(), attempt.ID, "", err.Error()), err)
	}
	return c.replyUnless(err, http.StatusAccepted, nil)
}

func decodePlan(c *call) (plan template.Plan, err error) {
	var body rest.BuildPlan
	if err := c.decode(maxBodyBytes, &body); err != nil {
		return plan, err
	}
	plan = template.Plan{
		FromImage: body.FromImage, FromTemplate: body.FromTemplate, Force: body.Force, StartCmd: body.StartCmd,
		ReadyCmd: body.ReadyCmd,
		Steps: describeAll(body.Steps, func(step rest.BuildStep) build.Step {
			kind := build.Kind(strings.ToUpper(step.Type))
			if kind == "ADD" {
				kind = build.KindCopy
			}
			return build.Step{Kind: kind, Args: step.Args, FilesHash: step.FilesHash, Force: step.Force, Keep: step.Keep}
		}),
	}
	if body.FromArchive != nil {
		plan.FromArchive, plan.ArchiveTag = body.FromArchive.FilesHash, body.FromArchive.Image
	}
	if body.FromImageRegistry != nil {
		plan.Login, err = loginOf(*body.FromImageRegistry)
	}
	return plan, err
}

func loginOf(registry rest.RegistryLogin) (template.Login, error) {
	switch registry.Type {
	case "registry":
		if registry.Username == "" || registry.Password == "" {
			return template.Login{}, invalid("fromImageRegistry needs a username and a password")
		}
		return template.Login{Username: registry.Username, Password: registry.Password}, nil
	case "gcp":
		key := strings.TrimPrefix(registry.ServiceAccountJSON, "\ufeff")
		if !json.Valid([]byte(key)) {
			return template.Login{}, invalid("serviceAccountJson must be the text of a service account's key file")
		}
		// Google's registries take the key file as this user's password.
		return template.Login{Username: "_json_key", Password: key}, nil
	case "aws":
		key := image.AWSKey{ID: registry.AwsAccessKeyID, Secret: registry.AwsSecretAccessKey, Region: registry.AwsRegion}
		if key.ID == "" || key.Secret == "" || key.Region == "" {
			return template.Login{}, invalid("fromImageRegistry needs awsAccessKeyId, awsSecretAccessKey and awsRegion")
		}
		return template.Login{AWS: key}, nil
	}
	return template.Login{}, invalid("the type of fromImageRegistry is %.50q, and must be registry, aws or gcp", registry.Type)
}

func (s *Services) cancelBuild(c *call) error {
	attempt, err := s.attemptOf(c)
	if err != nil {
		return err
	}
	return c.done(s.Templates.CancelBuild(c.Context(), attempt))
}

func (s *Services) buildStatus(c *call) error {
	offset, offsetErr := c.integer("logsOffset", 0, 0, math.MaxInt32)
	limit, limitErr := c.integer("limit", maxPage, 0, maxLogPage)
	levels, known := levelsFrom[c.query("level")]
	if !known {
		return invalid("level must be debug, info, warn or error")
	}
	s.Templates.AwaitQuickBuild(c.project(), c.PathValue("buildID"))
	// The status is read first, so that a final status comes with the complete log.
	attempt, err := s.attemptOf(c)
	if err := cmp.Or(offsetErr, limitErr, err); err != nil {
		return err
	}
	lines, err := s.Store.LogLines(c.Context(), attempt.ID, levels, int(offset), int(limit))
	body := rest.BuildProgress{
		TemplateID: attempt.Template.ID, BuildID: attempt.ID, Status: rest.BuildStatus(attempt.Status), Logs: []string{},
		LogEntries: describeAll(lines, func(line model.LogLine) rest.BuildLogEntry {
			return rest.BuildLogEntry{Timestamp: line.At, Level: line.Level, Step: line.Stage, Message: line.Message}
		}),
	}
	if attempt.Status == model.AttemptFailed {
		body.Reason = &rest.BuildFailure{Message: attempt.Reason, Step: attempt.FailedStage}
	}
	return c.ok(body, err)
}

func (s *Services) listBuilds(of template.Summary) handler {
	return paged(func(c *call, page db.Page) ([]rest.TemplateBuild, string, error) {
		filter := db.AttemptFilter{Statuses: c.list("statuses", ","), Tags: c.list("tags", ",")}
		for _, status := range filter.Statuses {
			if !rest.BuildStatus(status).Valid() {
				return nil, "", invalid("%.50q is no status; there are waiting, building, ready and error", status)
			}
		}
		attempts, next, err := s.Templates.Attempts(c.Context(), of.Template, filter, page)
		return describeAll(attempts, func(a model.Attempt) rest.TemplateBuild { return describeBuild(a, of.Tags) }), next, err
	})
}

func describeBuild(attempt model.Attempt, tags []model.Tag) rest.TemplateBuild {
	body := rest.TemplateBuild{
		BuildID: attempt.ID, Status: rest.BuildStatus(attempt.Status), CreatedAt: attempt.CreatedAt, UpdatedAt: attempt.UpdatedAt,
		CPUCount: attempt.Size.CPUs, MemoryMB: attempt.Size.MemoryMB, DiskSizeMB: attempt.Size.DiskMB,
		EnvdVersion: agentapi.EnvdVersion,
		Runtime:     attempt.Runtime, Tags: []string{},
	}
	if attempt.Status == model.AttemptReady || attempt.Status == model.AttemptFailed {
		body.FinishedAt = &attempt.UpdatedAt
	}
	for _, tag := range tags {
		if tag.BuildID == attempt.ID {
			body.Tags = append(body.Tags, tag.Name)
		}
	}
	return body
}
