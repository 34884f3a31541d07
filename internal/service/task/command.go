package task

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/processpb"
	"cubby/internal/service/command"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	// Once a task is cancelled or overdue, these bound the saving of its output and its artifacts.
	drainTimeout   = 20 * time.Second
	collectTimeout = time.Minute
	// maxSaveTries lets that outlast about five minutes of an outage.
	maxSaveTries = 80
	// suspendedTimeout is how long past its deadline a task waits for a sandbox that the server has saved to disk.
	suspendedTimeout = 5 * time.Minute
)

// cloneScript keeps a repository that the session already has, and makes a new one appear atomically.
const cloneScript = `set -e
url=$1 ref=$2 folder=./$3
[[ -e $folder/.git ]] && exit
rm -rf "$folder.cloning"
git clone --quiet -- "$url" "$folder.cloning"
[[ -z $ref ]] || git -C "$folder.cloning" checkout --quiet "$ref" --
mv -T "$folder.cloning" "$folder"`

// repositoryFolder returns the folder that git would clone into, or "" if there is no repository.
func repositoryFolder(place model.TaskPlace) string {
	if place.GitURL == "" {
		return ""
	}
	parsed, _ := url.Parse(place.GitURL) // Submit has validated it.
	name := path.Base(strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), ".git"))
	if workdir.CheckPath(name) != nil || name == "." {
		return "repository"
	}
	return name
}

// workingDir returns the task's working directory in its running sandbox.
func (r *run) workingDir(ctx context.Context) (workdir.Dir, error) {
	agent, record, err := r.dialAgent(ctx)
	return workdir.Dir{Agent: agent, Path: path.Join(record.Spec.Workdir, repositoryFolder(r.task.Place))}, err
}

func (r *run) dirAndInput(ctx context.Context) (dir workdir.Dir, in input, err error) {
	if dir, err = r.workingDir(ctx); err == nil {
		in, err = r.input()
	}
	return dir, in, err
}

func (r *run) shell(in input, text string, args ...string) *processpb.ProcessConfig {
	env := map[string]string{"CUBBY_TASK_ID": r.task.ID, "CUBBY_TASK_ATTEMPT": strconv.Itoa(r.task.Attempt)}
	maps.Copy(env, in.Env)
	return command.Process(text, env, args...)
}

func (r *run) clone(ctx context.Context) error {
	place := r.task.Place
	if place.GitURL == "" {
		return r.advance()
	}
	dir, in, err := r.dirAndInput(ctx)
	if err != nil {
		return err
	}
	process := r.shell(in, cloneScript, "clone", place.GitURL, place.GitRef, repositoryFolder(place))
	process.Envs["GIT_TERMINAL_PROMPT"] = "0"
	if err := r.startJob(ctx, dir.Agent.Jobs, process); err != nil {
		return err
	}
	end, err := r.follow(ctx, dir.Agent.Jobs)
	if err != nil {
		return err
	}
	if agentapi.ExitCode(end) != 0 {
		return fail(setupFailed, "%s could not be cloned (%s); the task's output says why", place.GitURL, reasonOf(end))
	}
	return r.advance()
}

func (r *run) stageInputs(ctx context.Context) error {
	dir, in, err := r.dirAndInput(ctx)
	if err != nil {
		return err
	}
	files, err := workdir.Decode(in.Files)
	if err == nil {
		err = dir.Write(ctx, files)
	}
	next := advance(r.task, model.Now())
	if err == nil {
		next.Stale, err = artifactVersions(ctx, dir, in.Artifacts)
	}
	if err != nil {
		// The task is at fault only if the sandbox was reachable.
		if pingErr := dir.Agent.Ping(ctx); pingErr != nil {
			return pingErr
		}
		return fail(setupFailed, "%v", err)
	}
	return r.commit(db.TaskChange{Task: next})
}

func (r *run) start(ctx context.Context) error {
	dir, in, err := r.dirAndInput(ctx)
	if err != nil {
		return err
	}
	process := r.shell(in, r.task.Command)
	process.Cwd = &dir.Path
	if err := r.startJob(ctx, dir.Agent.Jobs, process); err != nil {
		return err
	}
	return r.advance()
}

func (r *run) execute(ctx context.Context) error {
	dir, err := r.workingDir(ctx)
	if err != nil {
		return err
	}
	end, err := r.follow(ctx, dir.Agent.Jobs)
	if err != nil {
		return err
	}
	outcome, err := r.collectOutcome(ctx, dir, end, nil)
	if err != nil {
		return err
	}
	return r.conclude(outcome)
}

// collectOutcome stores the artifacts of a command that has ended, and returns the outcome.
// If the command was stopped, why is the reason.
func (r *run) collectOutcome(ctx context.Context, dir workdir.Dir, end *jobEnd, why *failure) (model.TaskOutcome, error) {
	c := collector{run: r, dir: dir}
	err := c.collect(ctx)
	code := agentapi.ExitCode(end)
	if why == nil && code != 0 {
		why = fail(commandFailed, "the command failed: %s", reasonOf(end))
	}
	outcome := cmp.Or(why, c.problem).outcome()
	outcome.ExitCode, outcome.Artifacts = &code, c.artifacts
	return outcome, err
}

// interrupt concludes a task that is cancelled or overdue, and saves its partial results.
func (r *run) interrupt(why *failure) error {
	outcome := why.outcome()
	if phase := r.task.Phase; phase == cloning || phase == starting || phase == executing {
		var err error
		outcome, err = r.savePartialResults(why)
		if apierr.IsOutage(err) && r.tries < maxSaveTries {
			return err
		}
		// The command may have finished in time, in a sandbox that is suspended until the host has capacity.
		mayWait := why == errTimedOut && time.Since(r.task.Deadline) < suspendedTimeout
		if err != nil && mayWait && r.Sandboxes.IsInterrupted(r.task.SandboxID) {
			return err
		}
	}
	if err := r.ctx.Err(); err != nil {
		return err
	}
	return r.conclude(outcome)
}

// savePartialResults kills the command and stores its output and artifacts. The outcome is valid even with an error.
func (r *run) savePartialResults(why *failure) (model.TaskOutcome, error) {
	ctx, cancel := context.WithTimeout(r.ctx, drainTimeout)
	defer cancel()
	dir, err := r.workingDir(ctx)
	if err != nil {
		return why.outcome(), err
	}
	end, err := r.killJob(ctx, dir.Agent.Jobs)
	if err != nil || r.task.Phase == cloning {
		return why.outcome(), err
	}
	ctx, cancel = context.WithTimeout(r.ctx, collectTimeout)
	defer cancel()
	stopped := why
	if why == errTimedOut && end.GetExited() {
		// The command ended before its deadline, and only the server is late.
		stopped = nil
	}
	outcome, err := r.collectOutcome(ctx, dir, end, stopped)
	if err != nil {
		outcome.Code, outcome.Message = why.code, why.message
	}
	return outcome, err
}

func reasonOf(end *jobEnd) string { return cmp.Or(end.GetError(), end.GetStatus()) }
