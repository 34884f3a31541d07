package sandbox_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image/changes"
)

func TestDroppingAPausedSandboxsMemoryKeepsItsFiles(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.must(s.pause(id))
		withMemory := s.Record(id).Spec.Snapshot.ID
		s.must(s.Manager.DropMemory(t.Context(), project, id))
		if s.Snapshots.Has(withMemory) {
			t.Error("the memory is still on disk")
		}
		s.wantMachines(0)
		s.must(s.connect(id))
		s.wantWork(id, "")
	}, withStandby)
}

func TestDiffSeesTheFilesOfARunningAndOfAPausedSandbox(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		wantChange := func() {
			t.Helper()
			report, err := s.Manager.Diff(t.Context(), project, id, sandbox.DiffRequest{})
			if err != nil || !slices.ContainsFunc(report.Changes, func(c changes.Change) bool { return c.Path == workFile }) {
				t.Fatalf("got %+v and %v", report, err)
			}
		}
		wantChange()
		s.must(s.pause(id))
		wantChange()
		s.must(s.connect(id))
		s.wantWork(id, "work")
	})
}

func TestASandboxWithDamagedMemoryStaysPaused(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.must(s.pause(id))
		files, err := filepath.Glob(filepath.Join(s.Snapshots.MemoryPath(s.Record(id).Spec.Snapshot.ID), "*"))
		s.must(err)
		s.must(os.WriteFile(files[0], []byte("damaged"), 0o600))
		if err := s.connect(id); !artifact.IsDamage(err) {
			t.Errorf("got %v", err)
		}
		s.wantState(id, model.Paused)
		s.wantEvents(id, "created", "paused", "resume_failed")
	})
}

func TestAServiceThatStaysDownFailsACreateButNotAReboot(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		s.Source.Spec.Runtime, s.Source.Spec.StartCmd, s.Source.Spec.ReadyCmd = model.Container, "serve", "probe"
		s.Fake.Script("serve", fake.Command{Blocks: true})
		id := s.createWithWork(model.Settings{})
		s.must(s.pause(id))

		s.Fake.Script("probe", fake.Command{Duration: 20 * time.Second, Exit: 1})
		s.must(s.connect(id))
		s.wantWork(id, "")
		s.wantEvents(id, "created", "paused", "service_failed", "resumed")
		if _, err := s.Manager.Create(t.Context(), sandbox.CreateRequest{Project: project, Source: s.Source}); err == nil {
			t.Error("a sandbox was created without its service")
		}
	})
}
