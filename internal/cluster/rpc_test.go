package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/util/apierr"
)

const callerID, calleeID = "a/1", "b/1"

// offlineNode returns a node that holds a lease and has no database.
func offlineNode(t *testing.T, id string) *Node {
	n := &Node{Config: Config{ID: id, Lease: time.Hour}, mux: http.NewServeMux()}
	var err error
	if n.transport, err = newTransport("the server key"); err != nil {
		t.Fatal(err)
	}
	n.lease.extend(time.Now(), n.Lease)
	t.Cleanup(n.lease.stop)
	t.Cleanup(n.transport.http.CloseIdleConnections)
	return n
}

// fakeSandboxes serves one idempotent method, Wake, and one that is not, Rollback.
type fakeSandboxes struct {
	nodepbconnect.UnimplementedSandboxesHandler
	handle func(context.Context) error
	calls  atomic.Int32
}

func (f *fakeSandboxes) respond(ctx context.Context) (*nodepb.Record, error) {
	f.calls.Add(1)
	return EncodeRecord(Hops(ctx)), f.handle(ctx)
}

func (f *fakeSandboxes) Wake(ctx context.Context, _ *nodepb.SandboxRef) (*nodepb.Record, error) {
	return f.respond(ctx)
}

func (f *fakeSandboxes) Rollback(ctx context.Context, _ *nodepb.RollbackRequest) (*nodepb.Record, error) {
	return f.respond(ctx)
}

// pair is two nodes that talk over loopback.
type pair struct {
	caller  *Node
	client  nodepbconnect.SandboxesClient
	service *fakeSandboxes
}

func newPair(t *testing.T, handle func(context.Context) error) pair {
	caller, callee, service := offlineNode(t, callerID), offlineNode(t, calleeID), &fakeSandboxes{handle: handle}
	Register[nodepbconnect.SandboxesHandler](callee, nodepbconnect.NewSandboxesHandler, service)
	server := httptest.NewUnstartedServer(callee.Handler(http.NotFoundHandler(), nil))
	server.Listener, server.Config.ErrorLog = callee.Listen(server.Listener), log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	caller.peers.replace([]model.Node{{ID: calleeID, Address: server.Listener.Addr().String(), LeaseLeft: time.Hour}})
	return pair{caller, NewClient(caller, nodepbconnect.NewSandboxesClient), service}
}

// wake returns the hop count that the handler saw.
func (p pair) wake(ctx context.Context) (int, error) {
	response, err := p.client.Wake(ctx, new(nodepb.SandboxRef))
	if err != nil {
		return 0, err
	}
	return DecodeRecord[int](response)
}

func (p pair) callIdempotent(ctx context.Context) error {
	_, err := p.wake(To(ctx, calleeID))
	return err
}

func (p pair) callNonIdempotent(ctx context.Context) error {
	_, err := p.client.Rollback(To(ctx, calleeID), new(nodepb.RollbackRequest))
	return err
}

func returning(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func wantCode(t *testing.T, err error, code string) {
	t.Helper()
	if apierr.CodeOf(err) != code {
		t.Errorf("got %v with the code %q, want %q", err, apierr.CodeOf(err), code)
	}
}

func TestAnAPIErrorKeepsItsKindCodeAndRetryAdvice(t *testing.T) {
	for kind := apierr.Invalid; kind <= apierr.Failed; kind++ {
		sent := apierr.New(kind, "100%% of \xff").WithCode("some_code").WithRetryAfter(1500 * time.Millisecond)
		err := newPair(t, returning(fmt.Errorf("private context: %w", sent))).callNonIdempotent(t.Context())
		got, ok := errors.AsType[*apierr.Error](err)
		if !ok || got.Kind != kind || got.Code != sent.Code || got.RetryAfter != sent.RetryAfter {
			t.Errorf("sent %#v, got %#v", sent, err)
		} else if err.Error() != "100% of \uFFFD" || apierr.OwnerOf(err) != "" {
			t.Errorf("got the message %q and the owner %q", err, apierr.OwnerOf(err))
		}
	}
}

func TestANotOwnerErrorKeepsItsOwner(t *testing.T) {
	err := newPair(t, returning(&apierr.NotOwnerError{Node: "c/1"})).callNonIdempotent(t.Context())
	if apierr.OwnerOf(err) != "c/1" {
		t.Errorf("got %#v", err)
	}
}

func TestAnInternalErrorStaysInternal(t *testing.T) {
	err := newPair(t, returning(errors.New("a private path"))).callNonIdempotent(t.Context())
	if _, public := errors.AsType[*apierr.Error](err); public || err == nil || err.Error() != "on node b: a private path" {
		t.Errorf("got %#v", err)
	}
}

// withVersion overwrites the version that a client sends.
type withVersion struct {
	connect.HTTPClient
	version string
}

func (c withVersion) Do(request *http.Request) (*http.Response, error) {
	request.Header.Set(versionHeader, c.version)
	return c.HTTPClient.Do(request)
}

func TestAnotherProtocolVersionIsRefused(t *testing.T) {
	for _, version := range []string{"", fmt.Sprint(model.ProtocolVersion + 1)} {
		p := newPair(t, returning(nil))
		p.client = NewClient(p.caller,
			func(client connect.HTTPClient, url string, options ...connect.ClientOption) nodepbconnect.SandboxesClient {
				return nodepbconnect.NewSandboxesClient(withVersion{client, version}, url, options...)
			})
		err := p.callNonIdempotent(t.Context())
		wantCode(t, err, apierr.NodeUnavailableCode)
		if !strings.Contains(fmt.Sprint(err), "stop every node") || p.service.calls.Load() != 0 {
			t.Errorf("version %q: got %v after %d calls", version, err, p.service.calls.Load())
		}
	}
}

func TestAServiceThatANodeLacksIsUnavailable(t *testing.T) {
	client := NewClient(newPair(t, returning(nil)).caller, nodepbconnect.NewLeadersClient)
	_, err := client.Lead(To(t.Context(), calleeID), new(nodepb.LeadRequest))
	wantCode(t, err, apierr.NodeUnavailableCode)
	if !strings.Contains(fmt.Sprint(err), "after its upgrade") {
		t.Errorf("got %v", err)
	}
}

func TestALostResponseIsAnUnknownOutcomeUnlessTheMethodIsIdempotent(t *testing.T) {
	p := newPair(t, func(context.Context) error { panic(http.ErrAbortHandler) })
	wantCode(t, p.callIdempotent(t.Context()), apierr.NodeUnavailableCode)
	err := p.callNonIdempotent(t.Context())
	wantCode(t, err, apierr.OutcomeUnknownCode)
	if apierr.IsOutage(err) || p.service.calls.Load() != 2 {
		t.Errorf("after %d calls, the error advises a retry: %v", p.service.calls.Load(), apierr.IsOutage(err))
	}
}

func TestARequestThatWasNeverSentMayBeRetried(t *testing.T) {
	p := newPair(t, returning(nil))
	p.caller.transport.http.DialTLSContext = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("connection refused")
	}
	wantCode(t, p.callNonIdempotent(t.Context()), apierr.NodeUnavailableCode)

	p = newPair(t, returning(nil))
	p.caller.lease.end(p.caller.lease.current.Load())
	if err := p.callNonIdempotent(t.Context()); !errors.Is(err, errLapsed) || p.service.calls.Load() != 0 {
		t.Errorf("without a lease: got %v after %d calls", err, p.service.calls.Load())
	}
}

func TestACallEndsWhenItsTargetLeavesTheCluster(t *testing.T) {
	arrived := make(chan struct{})
	p := newPair(t, func(ctx context.Context) error {
		close(arrived)
		<-ctx.Done()
		return ctx.Err()
	})
	go func() {
		<-arrived
		p.caller.peers.replace(nil)
	}()
	wantCode(t, p.callNonIdempotent(t.Context()), apierr.OutcomeUnknownCode)
}

func TestFollowOwnerCallsTheOwner(t *testing.T) {
	p := newPair(t, returning(nil))
	local := func(context.Context) (int, error) { return 0, &apierr.NotOwnerError{Node: calleeID} }
	if hops, err := FollowOwner(t.Context(), p.caller, local, p.wake); hops != 1 || err != nil {
		t.Errorf("got %d hops and %v", hops, err)
	}
}

func TestFollowOwnerFollowsEachHandOver(t *testing.T) {
	final := apierr.New(apierr.Conflict, "the owner's own error")
	results := []error{
		&apierr.NotOwnerError{Node: calleeID}, &apierr.NotOwnerError{Node: "c/1"}, &apierr.NotOwnerError{Node: callerID}, final,
	}
	var visited []string
	visit := func(node string) (int, error) {
		visited = append(visited, node)
		return 0, results[len(visited)-1]
	}
	_, err := FollowOwner(t.Context(), offlineNode(t, callerID),
		func(context.Context) (int, error) { return visit("local") },
		func(ctx context.Context) (int, error) { return visit(target(ctx)) })
	if !errors.Is(err, final) || !slices.Equal(visited, []string{"local", calleeID, "c/1", "local"}) {
		t.Errorf("visited %v, and got %v", visited, err)
	}
}

func TestFollowOwnerEndsALoop(t *testing.T) {
	p := newPair(t, returning(&apierr.NotOwnerError{Node: callerID}))
	local := func(context.Context) (int, error) { return 0, &apierr.NotOwnerError{Node: calleeID} }
	_, err := FollowOwner(t.Context(), p.caller, local, p.wake)
	if !errors.Is(err, apierr.ErrMoving) || apierr.OwnerOf(err) != "" || p.service.calls.Load() != maxHops/2 {
		t.Errorf("got %#v after %d calls", err, p.service.calls.Load())
	}
}
