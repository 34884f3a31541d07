package escalation

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// The agent's profile, untrusted, is granted restricted for up to an hour, and needs approval for trusted.
var (
	agent    = project.Caller{Key: model.Key{Project: servicetest.Project, Name: "agent", Profiles: []string{"untrusted"}}}
	stranger = project.Caller{Key: model.Key{Project: servicetest.Project, Name: "stranger", Profiles: []string{"untrusted"}}}
	admin    = project.Caller{Key: model.Key{Project: servicetest.Project, Name: "boss", Admin: true}}
)

// oneTemplate resolves every name to the same source.
type oneTemplate struct {
	policy.Templates
	source model.Source
}

func (o oneTemplate) Resolve(context.Context, string, string) (model.Source, error) {
	return o.source, nil
}

type fixture struct {
	*Service
	t      *testing.T
	ctx    context.Context
	server *servicetest.Server
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, ctx: t.Context(), server: servicetest.New(t)}
		_, _, err := project.NewKeys(f.server.DB).Create(f.ctx, agent.Key)
		f.must(err)
		f.start()
		t.Cleanup(func() { f.must(f.Close()) })
		test(t, f)
	})
}

func (f *fixture) start() {
	set := policy.Shipped()
	set["untrusted"].Escalation["restricted"] = policy.Policy{Decision: policy.Grant, MaxDuration: time.Hour}
	profiles := &policy.Service{
		Set: set, Sandboxes: f.server.Manager, Store: f.server.DB, Templates: oneTemplate{source: f.server.Source},
	}
	f.Service = Start(f.ctx, Config{
		Store: f.server.DB, Sandboxes: profiles, Profiles: profiles, IsLeader: func() bool { return true },
	})
	f.must(f.TakeOver(f.ctx, ""))
}

func (f *fixture) crash() {
	f.must(f.Close())
	f.server.Crash()
	f.start()
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) request(profile string, duration time.Duration) model.Escalation {
	f.t.Helper()
	e, err := f.Request(f.ctx, agent, Request{Profile: profile, Reason: "to install a package", Duration: duration})
	f.must(err)
	return e
}

// want checks the stored steps after the first, each as "status by actor", and that only a grant has a sandbox.
func (f *fixture) want(id string, steps ...string) model.Escalation {
	f.t.Helper()
	e, err := f.Store.Escalation(f.ctx, servicetest.Project, id)
	f.must(err)
	var got []string
	for _, step := range e.Steps[1:] {
		got = append(got, string(step.Status)+" by "+step.By)
	}
	if !slices.Equal(got, steps) {
		f.t.Fatalf("the steps are %+v, want %q", e.Steps, steps)
	}
	if exists := f.server.Record(e.Sandbox).ID != ""; exists != (e.Status == model.EscalationGranted) {
		f.t.Fatalf("the escalation is %s, and its sandbox exists: %t", e.Status, exists)
	}
	return e
}

func (f *fixture) wantError(kind apierr.Kind) func(model.Escalation, error) {
	return func(_ model.Escalation, err error) {
		f.t.Helper()
		if !apierr.Is(err, kind) {
			f.t.Errorf("got %v, want an error of kind %v", err, kind)
		}
	}
}

const (
	approvedByPolicy = "approved by policy"
	granted          = "granted by server"
)

func TestAGrantEndsWithItsDuration(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		e := f.want(f.request("restricted", time.Minute).ID, approvedByPolicy, granted)
		trust := f.server.Record(e.Sandbox).Settings.Trust
		if trust.Profile != "restricted" || trust.Creator != agent.ID() || trust.Escalation != e.ID ||
			!trust.EndsBy.Equal(e.ExpiresAt) || time.Until(e.ExpiresAt) > time.Minute {
			t.Errorf("the sandbox has %+v, and the escalation expires at %s", trust, e.ExpiresAt)
		}
		time.Sleep(50 * time.Second)
		f.want(e.ID, approvedByPolicy, granted)
		time.Sleep(10*time.Second + 2*sweepInterval)
		f.want(e.ID, approvedByPolicy, granted, "expired by server")
	})
}

func TestAHeldRequestNeedsAnAdminsApproval(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		id := f.request("trusted", time.Minute).ID
		f.wantError(apierr.Forbidden)(f.Approve(f.ctx, agent, id, ""))
		f.wantError(apierr.NotFound)(f.Approve(f.ctx, stranger, id, ""))
		f.want(id)
		_, err := f.Approve(f.ctx, admin, id, "")
		f.must(err)
		f.wantError(apierr.Conflict)(f.Deny(f.ctx, admin, id, ""))
		f.want(id, "approved by key:boss", granted)
	})
}

func TestADenialIsFinal(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		id := f.request("trusted", time.Minute).ID
		f.wantError(apierr.Forbidden)(f.Deny(f.ctx, agent, id, ""))
		_, err := f.Deny(f.ctx, admin, id, "no")
		f.must(err)
		f.wantError(apierr.Conflict)(f.Approve(f.ctx, admin, id, ""))
		f.want(id, "denied by key:boss")

		tooLong := f.want(f.request("restricted", 2*time.Hour).ID, "denied by policy")
		if note := tooLong.Steps[1].Note; !strings.Contains(note, "1h0m0s at most") {
			t.Errorf("the note is %q", note)
		}
	})
}

func TestAnUndecidedRequestExpires(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		id := f.request("trusted", time.Minute).ID
		// A day of the server's timers would be slow, so the server is down meanwhile.
		f.must(f.Close())
		f.server.Stop()
		time.Sleep(pendingTimeout)
		f.server.Start()
		f.start()
		f.wantError(apierr.Conflict)(f.Approve(f.ctx, admin, id, ""))
		f.want(id, "expired by server")
	})
}

func TestRelease(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		pending, grant := f.request("trusted", time.Minute).ID, f.request("restricted", time.Minute).ID
		f.wantError(apierr.NotFound)(f.Release(f.ctx, stranger, grant))
		for _, id := range []string{pending, grant, grant} {
			_, err := f.Release(f.ctx, agent, id)
			f.must(err)
		}
		f.want(pending, "released by key:agent")
		f.want(grant, approvedByPolicy, granted, "released by key:agent")

		killed := f.request("restricted", time.Minute)
		f.must(f.Sandboxes.Kill(f.ctx, killed.Project, killed.Sandbox))
		time.Sleep(2 * sweepInterval)
		f.want(killed.ID, approvedByPolicy, granted, "released by server")
	})
}

func TestARevokedKeyGetsNoSandbox(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		id := f.request("trusted", time.Minute).ID
		f.must(project.NewKeys(f.Store).Revoke(f.ctx, agent.Project, agent.Name))
		_, err := f.Approve(f.ctx, admin, id, "")
		f.must(err)
		f.want(id, "approved by key:boss", "failed by server")
	})
}

func TestAGrantDoesNotEarnTheNext(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		box := f.server.Record(f.request("restricted", time.Minute).Sandbox)
		inside := project.Caller{Key: model.Key{Project: box.Project}, Sandbox: &box}
		f.wantError(apierr.Forbidden)(f.Request(f.ctx, inside, Request{
			Profile: "trusted", Reason: "more", Duration: time.Minute,
		}))
	})
}

func TestARestartUndoesOnlyAnUnfinishedGrant(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		pending, grant := f.request("trusted", time.Minute), f.request("restricted", time.Minute)
		// The server dies after it has created this sandbox, and before it has recorded the grant.
		unfinished, err := f.decide(f.ctx, admin, f.request("trusted", time.Minute).ID, model.EscalationApproved, "")
		f.must(err)
		orphan, err := f.Profiles.CreateGrant(f.ctx, unfinished, ids.New())
		f.must(err)
		f.crash()

		f.want(pending.ID)
		f.want(grant.ID, approvedByPolicy, granted)
		if failed := f.want(unfinished.ID, "approved by key:boss", "failed by server"); failed.Sandbox != orphan.ID {
			t.Errorf("the failed escalation names sandbox %q, want %s", failed.Sandbox, orphan.ID)
		}
		time.Sleep(time.Minute + 2*sweepInterval)
		f.want(grant.ID, approvedByPolicy, granted, "expired by server")
	})
}
