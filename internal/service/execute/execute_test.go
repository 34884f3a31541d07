package execute

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/command"
	"cubby/internal/service/policy/policytest"
	"cubby/internal/service/project"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/apierr"
)

var admin = project.Caller{Key: model.Key{Project: servicetest.Project, Name: "admin", Admin: true}}

// fixture is an execute service on the fake runtime.
type fixture struct {
	*servicetest.Server
	t       *testing.T
	service *Service
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		server := servicetest.New(t)
		server.Fake.Script("serve", fake.Command{Stdout: "up", Blocks: true})
		profiles := policytest.New(server, nil)
		service := New(Config{Store: server.DB, Sandboxes: profiles, Profiles: profiles})
		defer service.Close()
		test(t, &fixture{server, t, service})
		if len(service.calls.counts) > 0 {
			t.Errorf("calls are still counted: %v", service.calls.counts)
		}
	})
}

func (f *fixture) execute(request rest.ExecuteRequest) rest.ExecuteResponse {
	f.t.Helper()
	response, err := f.service.Execute(f.t.Context(), admin, request)
	if err != nil {
		f.t.Fatal(err)
	}
	return response
}

// begin starts a call in the background, and returns once it is running.
func (f *fixture) begin(request rest.ExecuteRequest) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := f.service.Execute(f.t.Context(), admin, request)
		result <- err
	}()
	time.Sleep(time.Second)
	return result
}

func (f *fixture) exists(sandboxID string) bool {
	synctest.Wait()
	return f.Record(sandboxID).ID != ""
}

func TestACallReturnsItsResultsAndDestroysItsSandbox(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.Fake.Script("compile", fake.Command{Stdout: "out", Stderr: "err", Files: map[string]string{"a": "A"}, Exit: 1})
		for _, request := range []rest.ExecuteRequest{{Command: "compile"}, {Code: "compile"}} {
			request.Artifacts = []string{"a", "missing"}
			got := f.execute(request)
			if got.Stdout != "out" || got.Stderr != "err" || got.ExitCode != 1 || f.exists(got.SandboxID) ||
				len(got.Artifacts) != 1 || got.Artifacts[0].Content != "A" || len(got.ArtifactsOmitted) != 1 {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func TestACallIsStoppedAtItsTimeout(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		for _, request := range []rest.ExecuteRequest{{Command: "serve"}, {Code: "serve"}} {
			request.TimeoutMs = new(int64(2000))
			got := f.execute(request)
			if !got.TimedOut || got.ExitCode != timeoutExitCode || got.Stdout != "up" || got.DurationMs != 2000 {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func TestASessionKeepsItsSandboxUntilItIsIdle(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		request := rest.ExecuteRequest{Command: "true", Session: "chat", IdleTimeoutMs: new(int64(10_000))}
		first, second := f.execute(request), f.execute(request)
		if !first.NewSandbox || second.NewSandbox || second.SandboxID != first.SandboxID {
			t.Fatalf("got %+v and %+v", first, second)
		}
		for want, changed := range map[string]rest.ExecuteRequest{
			`session chat has the template "base", not "other": end it`: {Template: "other"},
			"session chat has the runtime gvisor, not microvm: end it":  {Runtime: "microvm"},
		} {
			changed.Command, changed.Session = "true", "chat"
			_, err := f.service.Execute(t.Context(), admin, changed)
			if !apierr.Is(err, apierr.Conflict) || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		time.Sleep(12 * time.Second)
		if f.exists(first.SandboxID) || !f.execute(request).NewSandbox {
			t.Error("an idle session has kept its sandbox")
		}
	})
}

func TestEndingASessionStopsItsCalls(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		result := f.begin(rest.ExecuteRequest{Command: "serve", Session: "chat"})
		// A shorter call must not clean up the sandbox under the first.
		other := f.execute(rest.ExecuteRequest{Command: "true", Session: "chat", IdleTimeoutMs: new(int64(1))})
		time.Sleep(2 * time.Second)
		if other.NewSandbox || !f.exists(other.SandboxID) {
			t.Fatalf("got %+v", other)
		}
		if err := f.service.EndSession(t.Context(), admin, "chat"); err != nil {
			t.Fatal(err)
		}
		if err := <-result; apierr.CodeOf(err) != "sandbox_stopped" || f.exists(other.SandboxID) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCloseInterruptsCalls(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		request := rest.ExecuteRequest{Command: "serve"}
		running := f.begin(request)
		if err := f.service.Close(); err != nil {
			t.Fatal(err)
		}
		for _, err := range []error{<-running, <-f.begin(request)} {
			if !errors.Is(err, errInterrupted) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestBadRequestsAreRejected(t *testing.T) {
	for _, each := range []struct {
		request rest.ExecuteRequest
		want    apierr.Kind
	}{
		{rest.ExecuteRequest{}, apierr.Invalid},
		{rest.ExecuteRequest{Command: "a\x00"}, apierr.Invalid},
		{rest.ExecuteRequest{Command: strings.Repeat("a", command.MaxBytes+1)}, apierr.TooLarge},
		{rest.ExecuteRequest{Command: "a", Session: strings.Repeat("a", 129)}, apierr.Invalid},
		{rest.ExecuteRequest{Command: "a", Session: "two words"}, apierr.Invalid},
	} {
		if _, err := check(each.request, cleanup{}, time.Hour); !apierr.Is(err, each.want) {
			t.Errorf("%.20q in session %.20q: %v", each.request.Command, each.request.Session, err)
		}
	}
}
