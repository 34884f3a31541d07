package db_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/hostname"
)

const credential = "hunter2hunter2"

var (
	credentialEnv   = map[string]string{"KEY": credential}
	credentialRules = map[hostname.Pattern]map[string]string{"a.example": credentialEnv}
)

func sandboxWithCredential(id string) model.Sandbox {
	sandbox := model.Sandbox{ID: id, Project: "default", State: model.Paused}
	sandbox.Spec.Env, sandbox.Settings.Env, sandbox.Settings.Network.Rules = credentialEnv, credentialEnv, credentialRules
	return sandbox
}

// storeCredential stores the credential in every kind of record that can hold one.
func storeCredential(t *testing.T, s *db.Store, id string) {
	ctx := t.Context()
	_, buildErr := s.AddBuild(ctx, model.Build{
		ID: id, Tag: "default", Template: model.Template{ID: id, Name: id, Project: "default", Kind: model.KindSnapshot},
		Spec: model.MachineSpec{Env: credentialEnv, StartEnv: credentialEnv},
	})
	_, keyErr := s.ReserveKey(ctx, db.IdempotencyKey{Project: "default", Name: id, RequestHash: credential})
	task := model.Task{ID: id, Project: "default", Owner: "ann", Session: id, Place: model.TaskPlace{Headers: credentialRules}}
	must(t, buildErr, keyErr, s.InsertSandbox(ctx, sandboxWithCredential(id)),
		s.InsertTask(ctx, db.NewTask{Task: task, Input: []byte(credential), IdempotencyKey: id, RequestHash: credential}),
		s.UpdateTask(ctx, db.TaskChange{Task: task}))
}

func requireCredential(t *testing.T, s *db.Store, id string) {
	t.Helper()
	ctx := t.Context()
	sandbox, err := s.Sandbox(ctx, id)
	got(sandbox.Settings, err).is(t, sandboxWithCredential(id).Settings)
	build, buildErr := s.Build(ctx, "default", id)
	task, taskErr := s.Task(ctx, "default", id)
	session, sessionErr := s.TaskSession(ctx, "default", "ann", id)
	input, inputErr := s.TaskInput(ctx, id)
	_, hash, hashErr := s.TaskWithKey(ctx, "default", "ann", id)
	key, keyErr := s.ReserveKey(ctx, db.IdempotencyKey{Project: "default", Name: id})
	must(t, buildErr, taskErr, sessionErr, inputErr, hashErr, keyErr)
	for i, value := range []string{
		build.Spec.Env["KEY"], task.Place.Headers["a.example"]["KEY"], session.Place.Headers["a.example"]["KEY"],
		string(input), hash, key.RequestHash,
	} {
		if value != credential {
			t.Errorf("value %d of %s is %q", i, id, value)
		}
	}
}

func openIn(t *testing.T, dir string) *db.Store {
	s, err := db.Open(t.Context(), filepath.Join(dir, db.FileName))
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func writeKey(t *testing.T, dir, key string) {
	must(t, os.WriteFile(filepath.Join(dir, db.KeyFileName), []byte(key), 0o600))
}

func holdsCredential(t *testing.T, dir string) (found bool) {
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		found = found || bytes.Contains(content, []byte(credential))
	}
	return found
}

func TestOldRecordsAreEncryptedWithoutATrace(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	// The store stays open, so that its write-ahead log remains, as after a crash.
	old := openIn(t, dir)
	for i := range 70 {
		storeCredential(t, old, fmt.Sprint("old", i))
	}
	gone := sandboxWithCredential("gone")
	gone.Settings.Env = map[string]string{"KEY": strings.Repeat(credential, 50_000)}
	must(t, old.InsertSandbox(ctx, gone), old.DeleteSandbox(ctx, gone))
	if !holdsCredential(t, dir) {
		t.Fatal("the search is blind")
	}

	writeKey(t, dir, "the key")
	s := openIn(t, dir)
	requireCredential(t, s, "old0")
	must(t, s.EncryptOldRecords(ctx))
	storeCredential(t, s, "new")
	if holdsCredential(t, dir) {
		t.Error("a plain value is left")
	}
	for _, id := range []string{"old0", "old69", "new"} {
		requireCredential(t, s, id)
	}

	elsewhere := t.TempDir()
	path := filepath.Join(elsewhere, db.FileName)
	must(t, s.CopyTo(ctx, path))
	fails(t, got(openIn(t, elsewhere).Sandbox(ctx, "new")).err, "it is encrypted")
	copied, err := s.OpenCopy(ctx, path)
	must(t, err)
	defer copied.Close()
	must(t, copied.UpdateSandbox(ctx, sandboxWithCredential("new")))
	requireCredential(t, copied, "new")
	if holdsCredential(t, elsewhere) {
		t.Error("the copy has a plain value")
	}
}

func TestARecordOpensOnlyWithItsKeyAndInItsRow(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	path := filepath.Join(dir, db.FileName)
	writeKey(t, dir, "the key")
	s := openIn(t, dir)
	must(t, s.InsertSandbox(ctx, sandboxWithCredential("a")), s.InsertSandbox(ctx, sandboxWithCredential("b")))

	writeKey(t, dir, "another key")
	fails(t, got(db.Open(ctx, path)).err, "server.key is not the key that")

	file, err := sql.Open("sqlite", path)
	must(t, err)
	defer file.Close()
	must(t, got(file.Exec(`UPDATE sandboxes SET record = (SELECT record FROM sandboxes WHERE id = 'b') WHERE id = 'a'`)).err)
	writeKey(t, dir, "\ufeffthe key\r\n")
	s = openIn(t, dir)
	fails(t, got(s.Sandbox(ctx, "a")).err, "reading a in sandboxes")
	must(t, got(s.Sandbox(ctx, "b")).err)
}

func TestADamagedRecordHidesNoOther(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	writeKey(t, dir, "the key")
	s := openIn(t, dir)
	file, err := sql.Open("sqlite", filepath.Join(dir, db.FileName))
	must(t, err)
	defer file.Close()
	for _, id := range []string{"a", "b", "c"} {
		storeCredential(t, s, id)
	}
	for table, column := range map[string]string{"sandboxes": "record", "tasks": "record", "builds": "blueprint"} {
		must(t, got(file.Exec(fmt.Sprintf(`UPDATE %s SET %s = %[2]s || 'A' WHERE id = 'c'`, table, column))).err)
	}
	count(s.UnfinishedTasks(ctx, "")).is(t, 2)
	page(s.Snapshots(ctx, db.SnapshotFilter{Project: "default"}, db.Page{})).is(t, 2)
	var listed []string
	for next := (db.Page{Limit: 1}); ; {
		found, token, err := s.Sandboxes(ctx, db.SandboxFilter{Project: "default"}, next)
		must(t, err)
		for _, each := range found {
			listed = append(listed, each.ID)
		}
		next.After = token
		if token == "" {
			break
		}
	}
	got(listed, nil).is(t, []string{"b", "a"})
	for _, read := range []queryResult{
		got(s.Sandbox(ctx, "c")), got(s.Task(ctx, "default", "c")), got(s.Build(ctx, "default", "c")),
	} {
		fails(t, read.err, "the record is damaged")
	}
}

func TestTheOnlyRecordsDamageIsToldFromAWrongKey(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	path := filepath.Join(dir, db.FileName)
	writeKey(t, dir, "the key")
	must(t, openIn(t, dir).InsertSandbox(ctx, sandboxWithCredential("a")))
	file, err := sql.Open("sqlite", path)
	must(t, err)
	defer file.Close()
	must(t, got(file.Exec(`UPDATE sandboxes SET record = record || 'A'`)).err)
	writeKey(t, dir, "another key")
	fails(t, got(db.Open(ctx, path)).err, "server.key is not the key that")
	writeKey(t, dir, "the key")
	fails(t, got(openIn(t, dir).Sandbox(ctx, "a")).err, "the record is damaged")
}

func TestAnEmptyServerKeyIsToBePutBack(t *testing.T) {
	dir := t.TempDir()
	writeKey(t, dir, "\n")
	fails(t, got(db.Open(t.Context(), filepath.Join(dir, db.FileName))).err, "put the original back")
}
