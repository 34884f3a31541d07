// Package verify checks all that a server, or a cluster, has stored.
//
// It holds up no pause and no deletion. A record changes before what it
// named is removed, so a failure counts only if the record is still the same.
package verify

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/proto/rest"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/task"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// Checker is safe for concurrent use.
type Checker struct {
	*lifecycle.Stack
	Templates *template.Service
	Tasks     *task.Service
	// Cluster is nil on a single server.
	Cluster *cluster.Node
	peers   nodepbconnect.VerifierClient
}

// New returns a checker, which in a cluster also serves the other nodes' checkers by RPC.
func New(stack *lifecycle.Stack, templates *template.Service, tasks *task.Service, node *cluster.Node) *Checker {
	c := &Checker{Stack: stack, Templates: templates, Tasks: tasks, Cluster: node}
	if c.Cluster != nil {
		c.peers = cluster.NewClient(c.Cluster, nodepbconnect.NewVerifierClient)
		cluster.Register[nodepbconnect.VerifierHandler](c.Cluster, nodepbconnect.NewVerifierHandler, c)
	}
	return c
}

// Verify checks this node's disk for another node.
func (c *Checker) Verify(ctx context.Context, _ *emptypb.Empty) (*nodepb.Record, error) {
	found, err := c.checkLocal(ctx, false)
	return cluster.EncodeRecord(found), err
}

// All checks everything, on every node.
func (c *Checker) All(ctx context.Context) (rest.Verification, error) {
	if c.Cluster == nil {
		return c.checkLocal(ctx, true)
	}
	nodes, err := c.Cluster.Store.Nodes(ctx)
	if err != nil {
		return rest.Verification{}, err
	}
	parts := make([][]rest.Finding, len(nodes))
	var calls sync.WaitGroup
	for i, node := range nodes {
		if node.ID != c.Cluster.ID {
			calls.Go(func() { parts[i] = c.checkNode(ctx, node.ID) })
		}
	}
	whole, err := c.checkLocal(ctx, true)
	calls.Wait()
	whole.Findings = append(whole.Findings, slices.Concat(parts...)...)
	return whole, err
}

func (c *Checker) checkNode(ctx context.Context, node string) []rest.Finding {
	var part rest.Verification
	response, err := c.peers.Verify(cluster.To(ctx, node), new(emptypb.Empty))
	if err == nil {
		part, err = cluster.DecodeRecord[rest.Verification](response)
	}
	if err != nil {
		return []rest.Finding{
			{Kind: rest.FindingKindNode, Name: model.NodeName(node), Status: rest.FindingStatusUnchecked, Detail: err.Error()},
		}
	}
	return part.Findings
}

// checkLocal checks this host's disk, and with shared also the database and the bucket.
func (c *Checker) checkLocal(ctx context.Context, shared bool) (rest.Verification, error) {
	r := &run{Checker: c, shared: shared, outcomes: map[string]outcome{}, images: map[string]bool{}}
	r.Findings = []rest.Finding{}
	steps := []func(context.Context) error{r.sandboxes, r.builds, r.builtIns, r.caches, r.volumes}
	if shared {
		steps = append(steps, r.tasks, r.database)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			r.note(rest.Finding{Kind: rest.FindingKindDatabase, Name: "records"}, unreadable(err))
		}
		if ctx.Err() != nil {
			return rest.Verification{}, context.Cause(ctx)
		}
	}
	return r.Verification, nil
}

// run is one pass over what a host can reach.
type run struct {
	*Checker
	rest.Verification
	shared bool
	// outcomes caches the result for each file, which many records may name.
	outcomes map[string]outcome
	// images are those that a record or a built-in template names, and sources those templates.
	images  map[string]bool
	sources []model.Source
}

// outcome is the result of one check. Its zero value means that all is well.
type outcome struct {
	status rest.FindingStatus
	detail string
	// local says that it is about this host's disk.
	local bool
}

// classify tells damage from a check that could not be made.
func classify(err error, isDamage bool) outcome {
	switch {
	case err == nil:
		return outcome{}
	case isDamage:
		return outcome{status: rest.FindingStatusDamaged, detail: strings.ReplaceAll(err.Error(), "\n", "; ")}
	}
	return outcome{status: rest.FindingStatusUnchecked, detail: err.Error()}
}

// unreadable counts an error as damage, unless the database or the bucket is unreachable.
func unreadable(err error) outcome { return classify(err, !apierr.Is(err, apierr.Unavailable)) }

func (o outcome) onDisk() outcome {
	o.local = true
	return o
}

// note counts one checked object, and records its findings.
func (r *run) note(object rest.Finding, outcomes ...outcome) {
	r.Checked++
	for _, each := range outcomes {
		if each.status == "" {
			continue
		}
		finding := object
		finding.Status, finding.Detail = each.status, each.detail
		if each.local && r.Cluster != nil {
			finding.Node = model.NodeName(r.Cluster.ID)
		}
		r.Findings = append(r.Findings, finding)
	}
}

func (r *run) database(ctx context.Context) error {
	flaws, err := r.DB.Flaws(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	if len(flaws) > 0 {
		err = errors.New(strings.Join(flaws, "\n"))
	}
	r.note(rest.Finding{Kind: rest.FindingKindDatabase, Name: db.FileName}, classify(err, len(flaws) > 0))
	return nil
}
