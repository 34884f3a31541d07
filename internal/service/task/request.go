package task

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/command"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/service/webhook"
	"cubby/internal/util/apierr"
)

const (
	maxRetries  = 10
	maxGitBytes = 2048
)

// input is what a task needs only until it ends. It is stored as JSON.
type input struct {
	Files []rest.ExecuteFile `json:"files,omitempty"`
	Env   map[string]string  `json:"env,omitempty"`
	// Artifacts includes those that Expect names.
	Artifacts     []string               `json:"artifacts,omitempty"`
	Expect        []rest.TaskExpectation `json:"expect,omitempty"`
	WebhookSecret string                 `json:"webhookSecret,omitempty"`
}

// parse validates the parts of a request that depend on no stored state.
func parse(body rest.NewTask) (task model.Task, in input, err error) {
	task = model.Task{
		Session: body.Session, Command: body.Command, Metadata: body.Metadata,
		Retries: body.Retries, RetryAny: body.RetryOn == "any_failure",
	}
	in = input{Files: body.Files, Env: body.Envs, Artifacts: slices.Clone(body.Artifacts), Expect: body.Expect}
	switch {
	case strings.TrimSpace(body.Command) == "":
		err = apierr.New(apierr.Invalid, "command is missing")
	case command.Check(body.Command) != nil:
		err = apierr.New(apierr.Invalid, "command may have %d bytes at most, and no NUL; put a long one in a file",
			command.MaxBytes)
	case body.Retries < 0 || body.Retries > maxRetries:
		err = apierr.New(apierr.Invalid, "retries is %d, and must be from 0 to %d", body.Retries, maxRetries)
	case !slices.Contains([]string{"", "sandbox_failure", "any_failure"}, body.RetryOn):
		err = apierr.New(apierr.Invalid, "retryOn is %.50q, and must be sandbox_failure or any_failure", body.RetryOn)
	case body.RetryOn != "" && body.Retries == 0:
		err = apierr.New(apierr.Invalid, "retryOn needs retries")
	case body.Session != "":
		err = session.CheckName(body.Session)
	}
	if err == nil && body.Webhook != nil {
		task.WebhookURL, in.WebhookSecret = body.Webhook.URL, body.Webhook.Secret
		err = webhook.Check(task.WebhookURL, in.WebhookSecret)
	}
	if err == nil {
		task.Place, err = parsePlace(body)
	}
	if err == nil {
		_, err = workdir.Decode(body.Files)
	}
	if err == nil {
		err = in.declareExpected()
	}
	if err != nil {
		return task, in, err
	}
	return task, in, cmp.Or(workdir.CheckPatterns(in.Artifacts),
		sandbox.CheckEnv(body.Envs), sandbox.CheckMetadata(body.Metadata))
}

func (in *input) declareExpected() error {
	if len(in.Expect) > workdir.MaxPatterns {
		return apierr.New(apierr.TooLarge, "expect may have %d entries at most", workdir.MaxPatterns)
	}
	for _, expectation := range in.Expect {
		if len(expectation.JSON) == 0 {
			return apierr.New(apierr.Invalid, "the json that is expected of %.200q is missing", expectation.Artifact)
		}
		if err := workdir.CheckPath(expectation.Artifact); err != nil {
			return err
		}
		if name := path.Clean(expectation.Artifact); !slices.Contains(in.Artifacts, name) {
			in.Artifacts = append(in.Artifacts, name)
		}
	}
	return nil
}

func parsePlace(body rest.NewTask) (place model.TaskPlace, err error) {
	place = model.TaskPlace{Template: body.Template, Profile: body.Profile}
	size := model.Size{CPUs: body.CPUCount, MemoryMB: body.MemoryMB, DiskMB: body.DiskSizeMB}
	if place.Size, err = sandbox.NamedSize(body.Size, size); err != nil {
		return place, err
	}
	if place.Runtime, err = sandbox.ParseRuntime(body.Runtime); err != nil {
		return place, err
	}
	if body.Git != nil {
		place.GitURL, place.GitRef = body.Git.URL, body.Git.Ref
		err = checkGit(*body.Git)
	}
	return place, err
}

func checkGit(git rest.TaskGit) error {
	parsed, err := url.Parse(git.URL)
	isHTTP := err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
	switch {
	case !isHTTP || parsed.Hostname() == "" || len(git.URL) > maxGitBytes:
		return apierr.New(apierr.Invalid, "the repository's url must be an http or https URL of up to %d bytes", maxGitBytes)
	case parsed.User != nil:
		return apierr.New(apierr.Invalid,
			"the repository's url holds credentials, which the sandbox could read; give them in secrets")
	case strings.HasPrefix(git.Ref, "-") || strings.ContainsRune(git.Ref, 0) || len(git.Ref) > maxGitBytes:
		return apierr.New(apierr.Invalid, "%.200q cannot name a branch, tag or commit", git.Ref)
	}
	return nil
}
