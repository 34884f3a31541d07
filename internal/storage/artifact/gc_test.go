package artifact_test

import (
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
)

func TestASnapshotIsCollectedOnceItIsNeitherRecordedNorPinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := servicetest.New(t)
		request := sandbox.SnapshotRequest{BuildID: "build", Tag: "default", TemplateID: "saved", Name: "saved"}
		build, err := s.Manager.Snapshot(t.Context(), servicetest.Project, s.Create(model.Settings{}).ID, request)
		if err != nil {
			t.Fatal(err)
		}
		wantKept := func(want bool, when string) {
			t.Helper()
			synctest.Wait()
			if s.Snapshots.Has(build.Spec.Snapshot.ID) != want {
				t.Fatalf("%s, the snapshot's presence is not %v", when, want)
			}
		}
		time.Sleep(time.Minute)
		wantKept(true, "while it is recorded")

		unpin := s.Artifacts.Pin(build.Spec)
		if err := s.DB.DeleteTemplate(t.Context(), build.Template); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		wantKept(true, "while it is pinned")

		unpin()
		s.Artifacts.CollectSoon()
		wantKept(false, "after a collection")
	})
}
