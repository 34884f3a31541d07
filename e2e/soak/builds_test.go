//go:build soak

package soak

import (
	"context"
	"fmt"
	"strings"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// template is a client's own, which has the client's name.
type template struct {
	requested bool
	// inService is what the last build that succeeded holds, if one has.
	inService possibleStates
}

// build has a template made with one item. After a build that fails, the previous build still serves.
func (a *actor) build() {
	outage, cleanStop, fullDisk := a.watchOutage(), a.cleanStop.watch(), a.fullDisk.watch()
	name := a.nextName()
	path := onDisk + name + ".item"
	var build client.Build
	a.template.requested = true
	if a.try("request a build", "", func(ctx context.Context) (err error) {
		build, err = a.api.RequestBuild(ctx, rest.NewBuild{Name: a.name})
		return err
	}) != acknowledged {
		return
	}
	plan := rest.BuildPlan{
		FromTemplate: "base", Steps: []rest.BuildStep{{Type: "RUN", Args: []string{fmt.Sprintf("printf %s >%s", name, path)}}},
	}
	if a.try("start a build", "", func(ctx context.Context) error { return build.Start(ctx, plan) }) != acknowledged {
		a.retry("cancel a build", build.Cancel)
	}
	var progress rest.BuildProgress
	a.retry("follow a build", func(ctx context.Context) (err error) {
		progress, err = build.Logs(ctx, true, func(rest.BuildLogEntry) {})
		return err
	})
	a.count("builds that ended as " + string(progress.Status))
	switch {
	case progress.Status == rest.BuildStatusReady:
		a.template.inService = possibleStates{{running, contents{path: {digestOf([]byte(name)), true}}}}
	case progress.Reason == nil || strings.TrimSpace(progress.Reason.Message) == "":
		a.fail("a build ended without a reason: %+v", progress)
	case !outage() && !cleanStop() && !fullDisk() && !isOutOfMemory(progress.Reason.Message):
		a.fail("no fault excuses this build: %s", progress.Reason.Message)
	}
}

func (a *actor) createFromTemplate() {
	if a.template.inService != nil {
		a.createFrom("create from a build", rest.NewSandbox{TemplateID: a.name, Fresh: true}, a.template.inService)
	}
}

func (a *actor) deleteTemplate() {
	if a.template.requested {
		a.retry("delete a template", func(ctx context.Context) error {
			// A request that got no response may have made no template.
			if err := a.api.DeleteTemplate(ctx, a.name); !client.IsNotFound(err) {
				return err
			}
			return nil
		})
	}
}
