package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/respond"
)

// An order is a call that one node makes of another on its own behalf. Nodes of
// two releases talk during an upgrade, so orders and their fields only grow.

type order[In any] struct {
	Hops int `json:"hops"`
	In   In  `json:"in"`
}

type result[Out any] struct {
	Out     Out      `json:"out"`
	Failure *failure `json:"failure,omitempty"`
}

// failure is an error with its marks.
type failure struct {
	Message    string        `json:"message"`
	Kind       apierr.Kind   `json:"kind"`
	Code       string        `json:"code,omitempty"`
	RetryAfter time.Duration `json:"retryAfter,omitempty"`
	Elsewhere  string        `json:"elsewhere,omitempty"`
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	if marked, ok := errors.AsType[*apierr.Error](err); ok {
		return &failure{marked.Error(), marked.Kind, marked.Code, marked.RetryAfter, apierr.OwnerOf(err)}
	}
	return &failure{Message: err.Error()}
}

func (f *failure) from(node string) error {
	switch {
	case f == nil:
		return nil
	case f.Elsewhere != "":
		return &apierr.NotOwnerError{Node: f.Elsewhere}
	case f.Kind == apierr.Internal:
		return fmt.Errorf("on node %s: %s", model.NodeName(node), f.Message)
	}
	return apierr.New(f.Kind, "%s", f.Message).WithCode(f.Code).WithRetryAfter(f.RetryAfter)
}

// Handle has this node take the orders of a name.
func Handle[In, Out any](n *Node, name string, carryOut func(context.Context, In) (Out, error)) {
	n.orders.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
		var given order[In]
		var done result[Out]
		// Only once the body has been read to its end does the server notice a caller that gives up.
		body, err := io.ReadAll(r.Body)
		if err == nil {
			err = json.Unmarshal(body, &given)
		}
		if err == nil {
			done.Out, err = carryOut(withHops(r.Context(), given.Hops), given.In)
		}
		done.Failure = failureOf(err)
		respond.JSON(w, http.StatusOK, done)
	})
}

// HandleRaw has this node take requests that others make with Send.
func (n *Node) HandleRaw(pattern string, handler http.Handler) { n.orders.Handle(pattern, handler) }

// Call gives another node an order.
func Call[Out any](ctx context.Context, n *Node, node, name string, in any) (out Out, err error) {
	body, err := json.Marshal(order[any]{Hops(ctx) + 1, in})
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+linkName+"/"+name, bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	response, err := n.Send(node, request)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return out, apierr.NodeUnavailable("node %s runs a release that cannot do this yet; try again after its upgrade", model.NodeName(node))
	}
	var done result[Out]
	if body, err = io.ReadAll(response.Body); err != nil {
		return out, errAway(node)
	}
	if err := json.Unmarshal(body, &done); err != nil {
		return out, err
	}
	return done.Out, done.Failure.from(node)
}

// Pursue carries out an order here and, for as long as it is for another node, there. It never gives an Elsewhere.
func Pursue[In, Out any](ctx context.Context, n *Node, name string, in In, here func(context.Context, In) (Out, error)) (Out, error) {
	out, err := here(ctx, in)
	for hops := 1; apierr.OwnerOf(err) != ""; hops++ {
		switch node := apierr.OwnerOf(err); {
		case hops > maxHops:
			return out, apierr.ErrMoving
		case node == n.ID:
			out, err = here(withHops(ctx, hops), in)
		default:
			out, err = Call[Out](withHops(ctx, hops-1), n, node, name, in)
		}
	}
	return out, err
}
