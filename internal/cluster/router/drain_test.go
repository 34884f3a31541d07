package router

import (
	"fmt"
	"testing"

	"cubby/internal/model"
)

func TestSandboxesThatShareVolumesMoveTogether(t *testing.T) {
	var records []model.Sandbox
	// Each is named by its volumes.
	for _, id := range []string{"ab", "cd", "", "x", "bc", "xx", "d"} {
		record := model.Sandbox{ID: id}
		for _, volume := range id {
			record.Settings.Volumes = append(record.Settings.Volumes, model.VolumeMount{VolumeID: string(volume)})
		}
		records = append(records, record)
	}
	var got [][]string
	for _, group := range tiedByVolumes(records) {
		var ids []string
		for _, record := range group {
			ids = append(ids, record.ID)
		}
		got = append(got, ids)
	}
	if want := "[[ab bc cd d] [] [x xx]]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
