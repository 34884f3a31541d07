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
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	// Once a task is cancelled or overdue, these bound the saving of its output and its artifacts.
	drainTimeout   = 20 * time.Second
	collectTimeout = time.Minute
	// salvageTries lets that sit out some five minutes of an outage.
	salvageTries = 70
	// suspendedTimeout is how long past its deadline a task waits for a sandbox that the server has saved to disk.
	suspendedTimeout = 5 * time.Minute
)

// cloneScript leaves alone the repository that a session has already, and
// makes a new one appear whole or not at all.
const cloneScript = `set -e
url=$1 ref=$2 folder=./$3
[[ -e $folder/.git ]] && exit
rm -rf "$folder.cloning"
git clone --quiet -- "$url" "$folder.cloning"
[[ -z $ref ]] || git -C "$folder.cloning" checkout --quiet "$ref" --
mv -T "$folder.cloning" "$folder"`

// repositoryFolder is named as git would name it, and empty if there is no repository.
func repositoryFolder(place model.TaskPlace) string {
	if place.GitURL == "" {
		return ""
	}
	parsed, _ := url.Parse(place.GitURL) // It was checked at the door.
	name := path.Base(strings.TrimSuffix(strings.TrimRight(parsed.Path, "/"), ".git"))
	if workdir.CheckPath(name) != nil || name == "." {
		return "repository"
	}
	return name
}

// workingDir is the task's, in its running sandbox.
func (r *run) workingDir(ctx context.Context) (workdir.Dir, error) {
	guest, record, err := r.reach(ctx)
	return workdir.Dir{Guest: guest, Path: path.Join(record.Spec.Workdir, repositoryFolder(r.task.Place))}, err
}

func (r *run) shell(in input, text string, args ...string) *processpb.ProcessConfig {
	env := map[string]string{"CUBBY_TASK_ID": r.task.ID, "CUBBY_TASK_ATTEMPT": strconv.Itoa(r.task.Attempt)}
	maps.Copy(env, in.Env)
	return &processpb.ProcessConfig{Cmd: "/bin/bash", Args: append([]string{"-l", "-c", text}, args...), Envs: env}
}

func (r *run) clone(ctx context.Context) error {
	place := r.task.Place
	if place.GitURL == "" {
		return r.advance()
	}
	guest, _, err := r.reach(ctx)
	if err != nil {
		return err
	}
	in, err := r.input()
	if err != nil {
		return err
	}
	process := r.shell(in, cloneScript, "clone", place.GitURL, place.GitRef, repositoryFolder(place))
	process.Envs["GIT_TERMINAL_PROMPT"] = "0"
	if err := r.startJob(ctx, guest.Jobs, process); err != nil {
		return err
	}
	end, err := r.follow(ctx, guest.Jobs)
	if err != nil {
		return err
	}
	if agentapi.ExitCode(end) != 0 {
		return fail(setupFailed, "%s could not be cloned (%s); the task's output says why", place.GitURL, reasonOf(end))
	}
	return r.advance()
}

func (r *run) furnish(ctx context.Context) error {
	dir, err := r.workingDir(ctx)
	if err != nil {
		return err
	}
	in, err := r.input()
	if err != nil {
		return err
	}
	files, err := workdir.Decode(in.Files)
	if err == nil {
		err = dir.Write(ctx, files)
	}
	next := advance(r.task, now())
	if err == nil {
		next.Stale, err = survey(ctx, dir, in.Artifacts)
	}
	if err != nil {
		// The task is at fault only if the sandbox was within reach.
		return cmp.Or(dir.Guest.Ping(ctx), error(fail(setupFailed, "%v", err)))
	}
	return r.commit(db.TaskChange{Task: next})
}

func (r *run) start(ctx context.Context) error {
	dir, err := r.workingDir(ctx)
	if err != nil {
		return err
	}
	in, err := r.input()
	if err != nil {
		return err
	}
	process := r.shell(in, r.task.Command)
	process.Cwd = &dir.Path
	if err := r.startJob(ctx, dir.Guest.Jobs, process); err != nil {
		return err
	}
	return r.advance()
}

func (r *run) execute(ctx context.Context) error {
	dir, err := r.workingDir(ctx)
	if err != nil {
		return err
	}
	end, err := r.follow(ctx, dir.Guest.Jobs)
	if err != nil {
		return err
	}
	outcome, err := r.judge(ctx, dir, end, nil)
	if err != nil {
		return err
	}
	return r.conclude(outcome)
}

// judge stores the artifacts of a command that has ended, and gives the outcome.
// If the command was stopped, why says so.
func (r *run) judge(ctx context.Context, dir workdir.Dir, end *jobEnd, why *failure) (model.TaskOutcome, error) {
	artifacts, flaw, err := r.collect(ctx, dir)
	code := agentapi.ExitCode(end)
	if why == nil && code != 0 {
		why = fail(commandFailed, "the command failed: %s", reasonOf(end))
	}
	outcome := cmp.Or(why, flaw).outcome()
	outcome.ExitCode, outcome.Artifacts = &code, artifacts
	return outcome, err
}

// interrupt concludes a task that is cancelled or overdue, and saves what can be saved of its work.
func (r *run) interrupt(why *failure) error {
	outcome := why.outcome()
	if phase := r.task.Phase; phase == cloning || phase == starting || phase == executing {
		var err error
		outcome, err = r.salvage(why)
		if apierr.IsOutage(err) && r.tries < salvageTries {
			return err
		}
		// The command may have finished in time, in a sandbox that waits for room.
		if err != nil && why == errTimedOut && time.Since(r.task.Deadline) < suspendedTimeout && r.Sandboxes.IsInterrupted(r.task.SandboxID) {
			return err
		}
	}
	if err := r.ctx.Err(); err != nil {
		return err
	}
	return r.conclude(outcome)
}

// salvage gives an outcome even with an error, which says what kept it from a better one.
func (r *run) salvage(why *failure) (model.TaskOutcome, error) {
	ctx, cancel := context.WithTimeout(r.ctx, drainTimeout)
	defer cancel()
	dir, err := r.workingDir(ctx)
	if err != nil {
		return why.outcome(), err
	}
	end, err := r.killJob(ctx, dir.Guest.Jobs)
	if err != nil || r.task.Phase == cloning {
		return why.outcome(), err
	}
	ctx, cancel = context.WithTimeout(r.ctx, collectTimeout)
	defer cancel()
	stopped := why
	if why == errTimedOut && end.GetExited() {
		// The command beat its deadline, and it is the server that is late.
		stopped = nil
	}
	outcome, err := r.judge(ctx, dir, end, stopped)
	if err != nil {
		outcome.Code, outcome.Message = why.code, why.message
	}
	return outcome, err
}

func reasonOf(end *jobEnd) string { return cmp.Or(end.GetError(), end.GetStatus()) }
