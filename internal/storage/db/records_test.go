package db_test

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
)

var (
	then       = time.UnixMicro(1_700_000_000_000_000).UTC()
	everything = db.Page{}
)

func sandboxRecords(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	volume := model.Volume{ID: "v", Project: "default", Name: "data", SizeMB: 1 << 20, CreatedAt: then}
	must(t, s.InsertVolume(ctx, volume, 1))
	got(s.VolumeIDs(ctx)).is(t, []string{"v"})
	count(s.Volumes(ctx, "default")).is(t, 1)
	volume, err := s.Volume(ctx, "default", "data")
	must(t, err)

	record := model.Sandbox{ID: "s", Project: "default", State: model.Starting, StartedAt: then, EndAt: then}
	record.TemplateID, record.Settings = "base", model.Settings{
		Metadata: map[string]string{"odd": "\x00é"}, Retention: time.Hour, AutoResume: true,
		Volumes: []model.VolumeMount{{VolumeID: "v"}}, Trust: model.Trust{Creator: "sandbox:gone"},
	}
	must(t, s.InsertSandbox(ctx, record))
	fails(t, s.InsertSandbox(ctx, record), "being made already")
	fails(t, s.DeleteVolume(ctx, volume), "in use by sandbox s")
	record.State = model.Running
	must(t, s.StartSandbox(ctx, record, false, model.Event{At: then, Message: "a guest's \x00\xff"}))
	got(s.Events(ctx, "default", "s", then, 9)).is(t, []model.Event{{At: then, Message: "a guest's \ufffd\ufffd"}})
	got(s.CreatorInLog(ctx, "default", "s")).is(t, "sandbox:gone")
	got(s.CountRunning(ctx, "default", "")).is(t, 1)
	got(s.CountRunning(ctx, "default", "key:other")).is(t, 0)
	count(s.OrphanedSandboxes(ctx)).is(t, 1)
	count(s.UnpausedSandboxes(ctx)).is(t, 1)
	got(s.Counts(ctx)).is(t, db.Counts{Sandboxes: map[string]int{"running": 1}, Tasks: map[string]int{}})

	record.State, record.Spec.Snapshot = model.Paused, model.Snapshot{ID: "saved", Binary: "build", Bytes: 5 << 30}
	must(t, s.UpdateSandbox(ctx, record))
	found, err := s.Sandbox(ctx, "s")
	found.Node = ""
	got(found, err).is(t, record)
	page(s.Sandboxes(ctx, db.SandboxFilter{Project: "default", Creator: "sandbox:gone", Template: "base",
		StartedAfter: then, Metadata: record.Settings.Metadata}, everything)).is(t, 1)
	got(s.WakingSandboxIDs(ctx)).is(t, []string{"s"})
	count(s.ExpiredSandboxIDs(ctx, then)).is(t, 0)
	count(s.ExpiredSandboxIDs(ctx, then.Add(time.Hour))).is(t, 1)
	got(s.QuotaUsage(ctx, "default")).is(t, model.QuotaUsage{StorageBytes: 1<<40 + 5<<30})

	decision := model.Decision{Project: "default", SandboxID: "s", DecisionKey: model.DecisionKey{Protocol: "dns",
		Host: "\xff.test"}, Count: 2, FirstAt: then, LastAt: then}
	must(t, s.AddDecisions(ctx, []model.Decision{decision, decision}))
	decision.Host, decision.Count = "\ufffd.test", 4
	got(s.Decisions(ctx, "default", "s")).is(t, []model.Decision{decision})
	page(s.AuditLog(ctx, db.AuditFilter{
		Project: "default", Action: "egress", Actor: "sandbox:s", Target: decision.Host, Since: then,
	}, everything)).is(t, 1)

	session := db.ExecuteSession{
		ExecuteSessionKey: db.ExecuteSessionKey{Project: "default", Owner: "me", Name: "chat"}, SandboxID: "s",
	}
	key := db.IdempotencyKey{Project: "default", Name: "key", RequestHash: "hash", Result: "first"}
	must(t, s.PutExecuteSession(ctx, session))
	got(s.ExecuteSession(ctx, session.ExecuteSessionKey)).is(t, session)
	got(s.ReserveKey(ctx, key)).is(t, key)
	got(s.ReserveKey(ctx, db.IdempotencyKey{Project: "default", Name: "key"})).is(t, key)
	got(s.KeyMayBeInUse(ctx, key, "s", time.Now())).is(t, true)

	must(t, s.DeleteSandbox(ctx, record), s.DeleteVolume(ctx, volume))
	got(s.KeyMayBeInUse(ctx, key, "s", then)).is(t, true)
	must(t, s.ReleaseKey(ctx, key), s.Prune(ctx, time.Now()))
	got(s.KeyMayBeInUse(ctx, key, "s", then)).is(t, false)
	count(s.Decisions(ctx, "default", "s")).is(t, 0)
	_, err = s.ExecuteSession(ctx, session.ExecuteSessionKey)
	fails(t, err, "no such record")
}

func projectRecords(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	project := model.Project{Name: "p", CreatedAt: then}
	key := model.Key{Project: "p", Name: "k", Profiles: []string{"a", "b"}, CreatedAt: then}
	must(t, s.AddProject(ctx, project), s.AddKey(ctx, key, "hash"),
		s.PutKey(ctx, model.Key{Project: "p", Name: "admin", Admin: true}, "other"))
	fails(t, s.AddProject(ctx, project), "taken")
	fails(t, s.AddKey(ctx, key, "third"), "taken")
	got(s.KeyByHash(ctx, "hash")).is(t, key)
	got(s.KeyByName(ctx, "p", "k")).is(t, key)
	must(t, s.RevokeKey(ctx, "p", "k"))
	count(s.Keys(ctx, "p")).is(t, 1)
	project.Quota.StorageMB = new(int64(1))
	must(t, s.ChangeQuota(ctx, "p", func(quota *model.Quota) error { *quota = project.Quota; return nil }),
		s.CheckStorage(ctx, "p"))
	got(s.Project(ctx, "p")).is(t, project)
	fails(t, s.InsertVolume(ctx, model.Volume{ID: "v", Project: "p", SizeMB: 2}, 9), "over its quota")

	secret := model.Secret{ID: "sec", Project: "p", Name: "n", Reference: "r", Version: 1, Sealed: "old",
		Hosts: []string{"a.test"}, CreatedAt: then, UpdatedAt: then}
	must(t, s.InsertSecret(ctx, secret, 9))
	fails(t, s.InsertSecret(ctx, secret, 9), "already exists")
	secret.Version, secret.Sealed = 2, "new"
	got(s.ReviseSecret(ctx, model.Secret{ID: "sec", Project: "p", Sealed: "new", UpdatedAt: then})).is(t, secret)
	got(s.Secret(ctx, "p", "n")).is(t, secret)
	got(s.SecretByReference(ctx, "p", "r")).is(t, secret)
	page(s.Secrets(ctx, "p", everything)).is(t, 1)

	e := model.Escalation{ID: "e", Project: "p", Requester: "me", Status: model.EscalationPending, CreatedAt: then,
		Steps: []model.EscalationStep{{At: then, Status: model.EscalationPending}}}
	must(t, s.AddEscalation(ctx, e, 1), s.PruneEscalations(ctx, time.Now()))
	count(s.OpenEscalations(ctx)).is(t, 1)
	e.Status = model.EscalationDenied
	must(t, s.MoveEscalation(ctx, model.EscalationPending, e))
	fails(t, s.MoveEscalation(ctx, model.EscalationPending, e), "no such record")
	got(s.Escalation(ctx, "p", "e")).is(t, e)
	page(s.Escalations(ctx, db.EscalationFilter{Project: "p", Requester: "me", Status: e.Status}, everything)).is(t, 1)
	must(t, s.PruneEscalations(ctx, time.Now()))
	page(s.Escalations(ctx, db.EscalationFilter{Project: "p"}, everything)).is(t, 0)

	for i := range 3 {
		must(t, s.Audit(ctx, model.AuditEntry{
			Project: "p", At: time.Now().Add(time.Duration(i) * time.Second), Outcome: model.AuditRefused,
		}))
	}
	must(t, s.PruneAudit(ctx, then.Add(time.Hour), 2))
	page(s.AuditLog(ctx, db.AuditFilter{Project: "p"}, everything)).is(t, 2)

	fails(t, s.DeleteProject(ctx, "p"), "secrets (1)")
	must(t, s.DeleteSecret(ctx, secret), s.DeleteProject(ctx, "p"))
	count(s.Projects(ctx)).is(t, 1)
	count(s.Keys(ctx, "p")).is(t, 0)
	fails(t, s.InsertSandbox(ctx, model.Sandbox{ID: "s", Project: "p", State: model.Starting}), "was not found")
}

func templateRecords(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	template := model.Template{ID: "t", Project: "default", Name: "web", Kind: model.KindRecipe}
	attempt, err := s.AddAttempt(ctx, model.Attempt{ID: "b", Template: template, CreatedAt: then, Tags: []string{"default"}})
	lines := []model.LogLine{{At: then, Level: "info", Message: "one"}, {At: then, Level: "warn", Message: "two"}}
	build := model.Build{ID: "b", Template: template, Tag: "default", CreatedAt: then, Spec: model.MachineSpec{Image: "image"}}
	must(t, err, s.BeginAttempt(ctx, "b"), s.AddLogLines(ctx, "b", 0, lines), s.FinishAttempt(ctx, build, attempt.Tags),
		s.FailAttempt(ctx, "b", "", "too late"))
	got(s.LogLines(ctx, "b", nil, 1, 9)).is(t, lines[1:])
	got(s.LogLines(ctx, "b", []string{"warn", "error"}, 0, 9)).is(t, lines[1:])
	page(s.Attempts(ctx, template, db.AttemptFilter{
		ID: "b", Statuses: []string{"ready"}, Tags: []string{"default", "other"},
	}, everything)).is(t, 1)
	got(s.TaggedBuild(ctx, "default", "web", "default")).is(t, build)
	got(s.Build(ctx, "default", "b")).is(t, build)
	_, err = s.PublicBuild(ctx, "default", "web", "b")
	fails(t, err, "no such record")
	must(t, s.PublishTemplate(ctx, "t", true))
	got(s.PublicBuild(ctx, "default", "web", "b")).is(t, build)
	must(t, s.SetTags(ctx, build, []string{"other"}, then))
	count(s.Builds(ctx, "t")).is(t, 2)
	fails(t, s.DeleteTags(ctx, "t", []string{"other", "none"}), "no such record")
	must(t, s.DeleteTags(ctx, "t", []string{"other"}))

	user := model.Sandbox{ID: "s", Project: "default", State: model.Paused, Source: build.Source(), StartedAt: then}
	must(t, s.InsertSandbox(ctx, user))
	got(s.Template(ctx, "default", "web")).is(t, model.TemplateDetail{
		Template: template, Public: true, CreatedAt: then, BuildCount: 1, SpawnCount: 1, LastSpawnedAt: &then,
	})
	fails(t, s.DeleteTemplate(ctx, template), "in use")

	saved := model.Build{ID: "c", Tag: "default", SourceSandbox: "s", CreatedAt: then, Template: model.Template{
		ID: "u", Project: "default", Name: "web", Kind: model.KindSnapshot, Owner: "me",
	}}
	_, err = s.AddBuild(ctx, saved)
	fails(t, err, "taken")
	saved.Template.Name = "saved"
	got(s.AddBuild(ctx, saved)).is(t, saved)
	page(s.Snapshots(ctx, db.SnapshotFilter{
		Project: "default", Owner: "me", SandboxID: "s", Name: "saved", Tag: "default",
	}, everything)).is(t, 1)
	page(s.Templates(ctx, "default", everything)).is(t, 1)
	got(s.CountTemplates(ctx, "default")).is(t, 1)

	// A page may end among the tags of one build.
	must(t, s.SetTags(ctx, saved, []string{"v1", "v2"}, then))
	snapshots := db.SnapshotFilter{Project: "default"}
	first, next, err := s.Snapshots(ctx, snapshots, db.Page{Limit: 2})
	count(first, err).is(t, 2)
	last, _, err := s.Snapshots(ctx, snapshots, db.Page{Limit: 2, After: next})
	count(last, err).is(t, 1)
	got([]string{first[0].Tag, first[1].Tag, last[0].Tag}, nil).is(t, []string{"v2", "v1", "default"})
}

func taskRecords(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	task := model.Task{
		ID: "t", Project: "default", Owner: "me", Session: "chat", SandboxID: "s", Status: "queued", CreatedAt: then,
	}
	first := db.TaskEvents{First: 1, Last: 2, Lines: []byte("a\nb\n")}
	must(t, s.InsertTask(ctx, db.NewTask{
		Task: task, Input: []byte(`{"a":"\\"}`), IdempotencyKey: "key", RequestHash: "hash", Events: first,
	}))
	got(s.TaskInput(ctx, "t")).is(t, []byte(`{"a":"\\"}`))
	id, hash, err := s.TaskWithKey(ctx, "default", "me", "key")
	got(id+" "+hash, err).is(t, "t hash")
	got(s.TaskEventsAfter(ctx, "t", 1)).is(t, []db.TaskEvents{first})
	for project, want := range map[string]int{"": 1, "default": 1, "other": 0} {
		count(s.UnfinishedTasks(ctx, project)).is(t, want)
	}

	session := db.TaskSession{Project: "default", Owner: "me", Name: "chat", SandboxID: "next", Used: true}
	task.Status, task.EndedAt, task.Cancelled = "cancelled", then, true
	task.Delivery, task.Log.StoredBytes = model.TaskDelivery{Attempts: 1}, 3<<30
	sealed := db.TaskEvents{First: 1, Last: 3}
	fails(t, s.UpdateTask(ctx, db.TaskChange{Task: task, Also: func(*sql.Tx) error { return errors.New("undone") }}), "undone")
	must(t, s.CancelTask(ctx, "t"), s.UpdateTask(ctx, db.TaskChange{Task: task, Events: sealed, Session: &session}),
		s.SetTaskDelivery(ctx, "t", task.Delivery), s.PruneTaskSessions(ctx))
	got(s.Task(ctx, "default", "t")).is(t, task)
	got(s.TaskEventsAfter(ctx, "t", 0)).is(t, []db.TaskEvents{sealed})
	got(s.TaskSession(ctx, "default", "me", "chat")).is(t, session)
	got(s.TaskOwners(ctx)).is(t, [][2]string{{"default", "t"}})
	page(s.Tasks(ctx, db.TaskFilter{
		Project: "default", Owner: "me", Session: "chat", Statuses: []string{"failed", "cancelled"},
	}, everything)).is(t, 1)

	var removed []string
	remove := func(_, id string) error { removed = append(removed, id); return nil }
	must(t, s.DeleteTasksEndedBefore(ctx, then), s.RemoveDeletedTaskBlobs(ctx, remove))
	count(removed, nil).is(t, 0)
	must(t, s.DeleteTask(ctx, "t"), s.RemoveDeletedTaskBlobs(ctx, remove), s.RemoveDeletedTaskBlobs(ctx, remove),
		s.PruneTaskSessions(ctx))
	got(removed, nil).is(t, []string{"t"})
	_, err = s.TaskSession(ctx, "default", "me", "chat")
	fails(t, err, "no such record")
}
