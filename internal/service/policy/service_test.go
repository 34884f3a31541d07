package policy

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/service/template"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

type templates map[string]model.Source

func (t templates) Resolve(_ context.Context, _, name string) (model.Source, error) {
	if source, found := t[name]; found {
		return source, nil
	}
	return model.Source{}, template.NotFound(name)
}

func (t templates) ResolveSnapshot(ctx context.Context, project, name string) (model.Source, error) {
	return t.Resolve(ctx, project, name)
}

func (t templates) RuntimeOf(ctx context.Context, project, name string) (string, error) {
	source, err := t.Resolve(ctx, project, name)
	return source.Spec.Runtime, err
}

// fixture is the policy layer on a real lifecycle. ctx has a caller, key:agent, who may use the profiles small and untrusted.
type fixture struct {
	*Service
	t         *testing.T
	ctx       context.Context
	server    *servicetest.Server
	templates templates
}

func run(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		set, err := read("small: {template: base, cpus: 1, memory-mb: 256, max-lifetime: 10m, allow-out: [a.example, b.example]}")
		if err != nil {
			t.Fatal(err)
		}
		server := servicetest.New(t)
		other := server.Source
		other.TemplateID, other.BuildID = "other", "other-build"
		known := templates{"base": server.Source, "other": other}
		service := &Service{Set: set, Sandboxes: server.Manager, Store: server.DB, Templates: known}
		test(t, fixture{service, t, as(t, "agent", "small", "untrusted"), server, known})
	})
}

// as returns the context of a key with those profiles, or with none of an admin's key.
func as(t *testing.T, name string, profiles ...string) context.Context {
	key := model.Key{Project: servicetest.Project, Name: name, Profiles: profiles, Admin: profiles == nil}
	return project.WithCaller(t.Context(), project.Caller{Key: key})
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) create(ctx context.Context, request sandbox.CreateRequest) model.Sandbox {
	f.t.Helper()
	record, err := f.Create(ctx, request)
	f.must(err)
	return record
}

// snapshot saves a sandbox under a name, as key:agent.
func (f fixture) snapshot(of model.Sandbox, name string) error {
	request := sandbox.SnapshotRequest{BuildID: ids.New(), TemplateID: ids.New(), Name: name, Tag: "default", Owner: "key:agent"}
	build, err := f.Snapshot(f.ctx, of.Project, of.ID, request)
	if err == nil {
		f.templates[name] = build.Source()
	}
	return err
}

func (f fixture) wantForbidden(err error, text string) {
	f.t.Helper()
	if refusal, ok := errors.AsType[*apierr.Error](err); !ok || refusal.Code != Code || !strings.Contains(err.Error(), text) {
		f.t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func TestWithoutACallerNothingIsCreatedOrRolledBack(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		complete := sandbox.CreateRequest{Project: servicetest.Project, Source: f.server.Source}
		if _, err := f.Create(t.Context(), complete); !errors.Is(err, errNoCaller) {
			t.Errorf("Create returned %v", err)
		}
		box := f.create(f.ctx, sandbox.CreateRequest{})
		if _, err := f.Rollback(t.Context(), box.Project, box.ID, f.server.Source); !errors.Is(err, errNoCaller) {
			t.Errorf("Rollback returned %v", err)
		}
	})
}

func TestTheProfileDecidesWhatARequestCannot(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		want := model.Trust{Profile: "small", Creator: "key:agent", EndsBy: time.Now().UTC().Add(10 * time.Minute)}
		box := f.create(f.ctx, sandbox.CreateRequest{
			Project: "another", Source: f.templates["other"], Timeout: new(time.Hour), TrimTimeout: true,
			Settings: model.Settings{Trust: model.Trust{Profile: "trusted", Creator: "key:admin", Escalation: "e"}},
		})
		if box.Project != servicetest.Project || box.TemplateID != "base" || box.Settings.Trust != want {
			t.Errorf("got %s of %s with %+v", box.TemplateID, box.Project, box.Settings.Trust)
		}
		network := box.Settings.Network
		if box.Spec.Size.MemoryMB != 256 || box.Settings.Lifetime != 10*time.Minute || !network.Offline ||
			len(network.AllowOut) != 2 {
			t.Errorf("got %+v for %s with %+v", box.Spec.Size, box.Settings.Lifetime, network)
		}
	})
}

func TestACreateBeyondItsProfileIsRefused(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		reachOut := model.Network{Egress: model.Egress{AllowOut: []string{"c.example"}}}
		for text, request := range map[string]sandbox.CreateRequest{
			"may not use the profile trusted": {Profile: "trusted"},
			"allows only the template base":   {Template: "other"},
			"shares the host's kernel":        {Runtime: model.Container},
			"512 MB of memory":                {Size: model.Size{MemoryMB: 512}},
			"the timeout is 1h":               {Timeout: new(time.Hour)},
			"does not allow the volume data":  {Settings: model.Settings{Volumes: []model.VolumeMount{{Name: "data"}}}},
			"does not allow c.example":        {Settings: model.Settings{Network: reachOut}},
		} {
			_, err := f.CheckCreate(f.ctx, request)
			f.wantForbidden(err, text)
			_, err = f.Create(f.ctx, request)
			f.wantForbidden(err, text)
		}
	})
}

func TestCallersDoNotShareIdempotencyKeys(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		request := sandbox.CreateRequest{IdempotencyKey: "key", RequestHash: "hash"}
		first, repeated := f.create(f.ctx, request), f.create(f.ctx, request)
		if other := f.create(as(t, "other", "small"), request); repeated.ID != first.ID || other.ID == first.ID {
			t.Errorf("got %s, then %s, and %s for another caller", first.ID, repeated.ID, other.ID)
		}
	})
}

func TestAProfileBindsItsSandboxEvenForAnAdmin(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		box, admin := f.create(f.ctx, sandbox.CreateRequest{}), as(t, "admin")
		f.wantForbidden(f.SetEgress(admin, box.Project, box.ID, model.Egress{AllowOut: []string{"c.example"}}), "c.example")
		f.must(f.SetEgress(admin, box.Project, box.ID, model.Egress{AllowOut: []string{"a.example"}}))
		if got := f.server.Record(box.ID).Settings.Network; !got.Offline || !slices.Equal(got.AllowOut, []string{"a.example"}) {
			t.Errorf("the network is %+v", got)
		}

		f.must(f.Pause(admin, box.Project, box.ID, sandbox.PauseRequest{}))
		_, _, err := f.Connect(admin, box.Project, box.ID, sandbox.ConnectRequest{Size: model.Size{CPUs: 2}, FilesOnly: true})
		f.wantForbidden(err, "that is 2 CPUs")
	})
}

func TestAStrongerRuntimeInTheProfileStopsForksAndResumes(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		box := f.create(f.ctx, sandbox.CreateRequest{})
		f.Set["small"].Runtime = model.MicroVM
		_, err := f.Fork(f.ctx, box.Project, box.ID, 1, nil)
		f.wantForbidden(err, "no longer allows")
		_, _, err = f.Connect(f.ctx, box.Project, box.ID, sandbox.ConnectRequest{})
		f.must(err) // A running sandbox needs no new machine.

		f.must(f.Pause(f.ctx, box.Project, box.ID, sandbox.PauseRequest{}))
		_, _, err = f.Connect(f.ctx, box.Project, box.ID, sandbox.ConnectRequest{})
		f.wantForbidden(err, "no longer allows")
		f.Set["small"].Runtime = ""
		if _, resumed, err := f.Connect(f.ctx, box.Project, box.ID, sandbox.ConnectRequest{}); err != nil || !resumed {
			t.Errorf("with the profile restored, Connect returned %t, %v", resumed, err)
		}
	})
}

func TestAGrantedSandboxCannotBeCopied(t *testing.T) {
	run(t, func(_ *testing.T, f fixture) {
		box := f.server.Create(model.Settings{Trust: model.Trust{Profile: "trusted", Escalation: "e"}})
		_, err := f.Fork(f.ctx, box.Project, box.ID, 1, nil)
		f.wantForbidden(err, "granted by an escalation")
		f.wantForbidden(f.snapshot(box, "saved"), "granted by an escalation")
	})
}

func TestASnapshotStaysWithItsCallerAndProfile(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		box := f.create(f.ctx, sandbox.CreateRequest{})
		f.must(f.snapshot(box, "saved"))
		_, err := f.RollbackByName(f.ctx, box.Project, box.ID, "saved")
		f.must(err)

		untrusted := f.create(f.ctx, sandbox.CreateRequest{Profile: "untrusted"})
		_, err = f.Rollback(f.ctx, untrusted.Project, untrusted.ID, f.templates["saved"])
		f.wantForbidden(err, "was taken under the profile small")

		other := as(t, "other", "small")
		_, createErr := f.Create(other, sandbox.CreateRequest{Template: "saved"})
		_, rollbackErr := f.RollbackByName(other, box.Project, f.create(other, sandbox.CreateRequest{}).ID, "saved")
		for _, err := range []error{createErr, rollbackErr} {
			if err == nil || err.Error() != template.NotFound("saved").Error() {
				t.Errorf("another caller got %v", err)
			}
		}
	})
}

func TestAProfilesIdleTimeoutIsTheDefaultAndTheLongest(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.Set["small"].IdleTimeout = time.Minute
		for _, c := range []struct {
			byProfile   bool
			asked, want time.Duration
		}{{true, 0, time.Minute}, {false, time.Second, time.Second}, {false, 0, 0}} {
			request := sandbox.CreateRequest{IdleTimeoutByProfile: c.byProfile, Settings: model.Settings{IdleTimeout: c.asked}}
			if created, err := f.Create(f.ctx, request); err != nil || created.Settings.IdleTimeout != c.want {
				t.Errorf("%+v: got %s and %v", c, created.Settings.IdleTimeout, err)
			}
		}
		_, err := f.Create(f.ctx, sandbox.CreateRequest{Settings: model.Settings{IdleTimeout: time.Hour}})
		if !apierr.Is(err, apierr.Forbidden) {
			t.Errorf("a longer one got %v", err)
		}
	})
}
