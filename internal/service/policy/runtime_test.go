package policy

import (
	"errors"
	"testing"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
)

func TestOnlyAProfileAllowsItsOwnEmulation(t *testing.T) {
	set, err := read("hard: {runtime: microvm}\nsoft: {runtime: microvm, allow-emulation: true}\nother: {runtime: gvisor}")
	if err != nil {
		t.Fatal(err)
	}
	s := &Service{Set: set}
	for name, want := range map[string]bool{"hard": true, "soft": false, "other": false, "trusted": false, "": false} {
		if got, err := s.forbidsEmulation(t.Context(), "default", set[name]); got != want || err != nil {
			t.Errorf("the profile %q forbids emulation: %t, %v", name, got, err)
		}
		// It was made before its profile asked for more.
		older := model.Sandbox{State: model.Running, Emulated: true}
		older.Spec.Runtime, older.Settings.Trust.Profile = model.MicroVM, name
		if err := s.checkIsolation(t.Context(), older); errors.Is(err, runtime.ErrEmulated) != want || !want && err != nil {
			t.Errorf("under %q, a fork of an emulated sandbox gives %v", name, err)
		}
	}
}
