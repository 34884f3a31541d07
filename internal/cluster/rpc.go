package cluster

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"

	"connectrpc.com/connect"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const (
	versionHeader = "Cubby-Protocol"
	hopsHeader    = "Cubby-Hops"
	// maxHops lets a request follow a sandbox that is handed over a few times, and ends any loop.
	maxHops = 6
)

type (
	hopsKey   struct{}
	targetKey struct{}
)

// Hops counts how often a request has been forwarded.
func Hops(ctx context.Context) int {
	hops, _ := ctx.Value(hopsKey{}).(int)
	return hops
}

func withHops(ctx context.Context, hops int) context.Context {
	return context.WithValue(ctx, hopsKey{}, hops)
}

// To returns a context that sends RPCs and other requests to a node.
func To(ctx context.Context, node string) context.Context {
	return context.WithValue(ctx, targetKey{}, node)
}

func target(ctx context.Context) string {
	node, _ := ctx.Value(targetKey{}).(string)
	return node
}

// NewClient returns the client of an RPC service. Each call goes to the node that To has put in its context.
func NewClient[C any](n *Node, newClient func(connect.HTTPClient, string, ...connect.ClientOption) C) C {
	return newClient(rpcTransport{n}, "https://"+serverName,
		connect.WithInterceptors(connect.UnaryInterceptorFunc(interceptCall)), connect.WithAcceptCompression("gzip", nil, nil))
}

// Register serves an RPC service to the other nodes.
func Register[H any](n *Node, newHandler func(H, ...connect.HandlerOption) (string, http.Handler), service H) {
	n.Handle(newHandler(service, connect.WithInterceptors(connect.UnaryInterceptorFunc(interceptHandler))))
}

// Handle serves requests that other nodes make with RoundTrip.
func (n *Node) Handle(pattern string, handler http.Handler) { n.mux.Handle(pattern, handler) }

// FollowOwner calls local and then, for as long as the error names another node as the owner, remote there.
// It never returns an apierr.NotOwnerError.
func FollowOwner[T any](ctx context.Context, n *Node, local, remote func(context.Context) (T, error)) (T, error) {
	result, err := local(ctx)
	for hops := 1; apierr.OwnerOf(err) != ""; hops++ {
		switch owner := apierr.OwnerOf(err); {
		case hops > maxHops:
			return result, apierr.ErrMoving
		case owner == n.ID:
			result, err = local(withHops(ctx, hops))
		default:
			result, err = remote(To(withHops(ctx, hops-1), owner))
		}
	}
	return result, err
}

type rpcTransport struct{ node *Node }

func (t rpcTransport) Do(request *http.Request) (*http.Response, error) {
	return t.node.RoundTrip(request)
}

// interceptCall adds the protocol's headers to an RPC, and turns its failure back into the error that the handler returned.
func interceptCall(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		request.Header().Set(versionHeader, strconv.Itoa(model.ProtocolVersion))
		request.Header().Set(hopsHeader, strconv.Itoa(Hops(ctx)+1))
		traced, sent := traceSending(ctx)
		response, err := next(traced, request)
		if err == nil {
			return response, nil
		}
		node := target(ctx)
		if detail := errorDetail(err); detail != nil {
			return nil, DecodeError(detail, node)
		}
		known, isKnown := errors.AsType[*apierr.Error](err)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case connect.CodeOf(err) == connect.CodeUnimplemented:
			return nil, apierr.NodeUnavailable(
				"node %s runs a release that cannot do this yet; try again after its upgrade", model.NodeName(node))
		case sent.Load() && request.Spec().IdempotencyLevel == connect.IdempotencyUnknown:
			return nil, errOutcomeUnknown(node)
		case isKnown:
			return nil, known
		}
		slog.Debug("an RPC failed", "node", node, "procedure", request.Spec().Procedure, "error", err)
		return nil, errUnreachable(node)
	}
}

// interceptHandler checks an RPC's version, and sends its error in a form that the caller can restore.
func interceptHandler(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
		if version := request.Header().Get(versionHeader); version != strconv.Itoa(model.ProtocolVersion) {
			err = apierr.NodeUnavailable("two nodes speak the protocol versions %.10q and %d; stop every node, "+
				"and start them all from one release", version, model.ProtocolVersion)
		} else {
			hops, _ := strconv.Atoi(request.Header().Get(hopsHeader))
			response, err = next(withHops(ctx, hops), request)
		}
		if err == nil {
			return response, nil
		}
		detail, encodeErr := connect.NewErrorDetail(EncodeError(err))
		if encodeErr != nil {
			return nil, encodeErr
		}
		failed := connect.NewError(connect.CodeUnknown, nil)
		failed.AddDetail(detail)
		return nil, failed
	}
}

// traceSending returns a context for an HTTP request, and a flag that is set once the other node may have received it.
func traceSending(ctx context.Context) (context.Context, *atomic.Bool) {
	sent := new(atomic.Bool)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}), sent
}
