// Package router is the sandbox.Service of a cluster. It chooses the node for a new sandbox, and sends every
// other request to the node that owns the sandbox: the one that runs it, or that paused it and has its snapshot.
//
// Each method builds an RPC request and offers it to this node's own handler first. If that reports another
// owner, the same request goes there.
package router

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"cubby/internal/cluster"
	"cubby/internal/host/pool"
	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/storage/image/changes"
)

// Router implements sandbox.Service, and sandbox.Node for the manager beneath it.
type Router struct {
	// Service is the local manager. It serves the methods that only read the database.
	sandbox.Service
	stack         *lifecycle.Stack
	node          *cluster.Node
	local, remote rpc

	// placeMu guards pendingCreates: the creates that were placed on this node and are still under way.
	placeMu        sync.Mutex
	pendingCreates map[*sandbox.PendingCreate]bool
}

type rpc = nodepbconnect.SandboxesClient

// New also serves the other nodes' requests for this node's sandboxes.
func New(node *cluster.Node, stack *lifecycle.Stack) *Router {
	r := &Router{
		Service: stack.Manager, stack: stack, node: node,
		local: handler{stack.Manager}, remote: cluster.NewClient(node, nodepbconnect.NewSandboxesClient),
		pendingCreates: map[*sandbox.PendingCreate]bool{},
	}
	cluster.Register[nodepbconnect.SandboxesHandler](node, nodepbconnect.NewSandboxesHandler, r.local)
	node.Handle(agentPath+"/", http.HandlerFunc(r.serveAgent))
	return r
}

// Start ties the host's machines to the node's lease. It follows the local manager's Start.
func (r *Router) Start() {
	r.node.WatchLease(func(held bool) {
		r.stack.Host.SetLeaseLost(!held)
		if held {
			// Changes that could not be recorded meanwhile may have left something behind.
			r.stack.Manager.ReconcileSoon()
		}
	})
	// This cannot wait for the manager's Close, which waits for work that waits for a halted machine.
	r.node.OnEvicted(r.stack.Host.KillAll)
	r.stack.Work.Go(r.resumeSuspendedLoop)
}

// call runs an RPC on the node that owns its sandbox.
func call[In, Out any](
	ctx context.Context, r *Router, method func(rpc, context.Context, *In) (*Out, error), in *In,
) (*Out, error) {
	via := func(to rpc) func(context.Context) (*Out, error) {
		return func(ctx context.Context) (*Out, error) { return method(to, ctx, in) }
	}
	response, err := cluster.FollowOwner(ctx, r.node, via(r.local), via(r.remote))
	if err != nil {
		return nil, err
	}
	return response, nil
}

// send is call for an RPC that has no result.
func send[In any](ctx context.Context, r *Router, method func(rpc, context.Context, *In) (*emptypb.Empty, error), in *In) error {
	_, err := call(ctx, r, method, in)
	return err
}

func decodeSandbox(record *nodepb.Record, err error) (model.Sandbox, error) {
	if err != nil {
		return model.Sandbox{}, err
	}
	return cluster.DecodeRecord[model.Sandbox](record)
}

func ref(project, id string) *nodepb.SandboxRef { return &nodepb.SandboxRef{Project: project, Id: id} }

func encodeTimeout(timeout *time.Duration) *durationpb.Duration {
	if timeout == nil {
		return nil
	}
	return durationpb.New(*timeout)
}

func encodeSave(options sandbox.SaveOptions) *nodepb.SaveOptions {
	return &nodepb.SaveOptions{FilesOnly: options.FilesOnly, NeedsMemory: options.NeedsMemory}
}

func (r *Router) Connect(ctx context.Context, project, id string, request sandbox.ConnectRequest) (model.Sandbox, bool, error) {
	response, err := call(ctx, r, rpc.Connect, &nodepb.ConnectRequest{
		Ref: ref(project, id), Timeout: encodeTimeout(request.Timeout), FilesOnly: request.FilesOnly,
		Size: cluster.EncodeRecord(request.Size), AutoPause: request.AutoPause, OnlyPaused: request.OnlyPaused,
	})
	record, err := decodeSandbox(response.GetSandbox(), err)
	return record, response.GetResumed(), err
}

func (r *Router) Pause(ctx context.Context, project, id string, request sandbox.PauseRequest) error {
	return send(ctx, r, rpc.Pause, &nodepb.PauseRequest{
		Ref: ref(project, id), Save: encodeSave(request.SaveOptions), RequireAgent: request.RequireAgent,
	})
}

func (r *Router) DropMemory(ctx context.Context, project, id string) error {
	return send(ctx, r, rpc.DropMemory, ref(project, id))
}

func (r *Router) Kill(ctx context.Context, project, id string) error {
	return r.End(ctx, project, id, sandbox.Killed)
}

var endReasons = map[sandbox.EndReason]nodepb.EndRequest_Reason{
	sandbox.Killed:        nodepb.EndRequest_REASON_KILLED,
	sandbox.Discarded:     nodepb.EndRequest_REASON_DISCARDED,
	sandbox.Orphaned:      nodepb.EndRequest_REASON_ORPHANED,
	sandbox.RetentionOver: nodepb.EndRequest_REASON_RETENTION_OVER,
}

func (r *Router) End(ctx context.Context, project, id string, reason sandbox.EndReason) error {
	return send(ctx, r, rpc.End, &nodepb.EndRequest{Ref: ref(project, id), Reason: endReasons[reason]})
}

func (r *Router) Snapshot(ctx context.Context, project, id string, request sandbox.SnapshotRequest) (model.Build, error) {
	response, err := call(ctx, r, rpc.Snapshot, &nodepb.SnapshotRequest{
		Ref: ref(project, id), Save: encodeSave(request.SaveOptions),
		BuildId: request.BuildID, Tag: request.Tag, TemplateId: request.TemplateID, Name: request.Name, Owner: request.Owner,
	})
	if err != nil {
		return model.Build{}, err
	}
	build := request.Build(project, id)
	build.Template.ID, build.CreatedAt = response.GetTemplateId(), response.GetCreatedAt().AsTime()
	build.Spec, err = cluster.DecodeRecord[model.MachineSpec](response.GetSpec())
	build.Bytes = build.Spec.Snapshot.Bytes
	return build, err
}

func (r *Router) Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]sandbox.Fork, error) {
	response, err := call(ctx, r, rpc.Fork, &nodepb.ForkRequest{
		Ref: ref(project, id), Count: int64(count), Timeout: encodeTimeout(timeout),
	})
	var forks []sandbox.Fork
	for _, each := range response.GetForks() {
		record, err := decodeSandbox(each.GetSandbox(), cluster.DecodeError(each.GetError(), ""))
		forks = append(forks, sandbox.Fork{Sandbox: record, Err: err})
	}
	return forks, err
}

func (r *Router) Rollback(ctx context.Context, project, id string, to model.Source) (model.Sandbox, error) {
	return decodeSandbox(call(ctx, r, rpc.Rollback, &nodepb.RollbackRequest{Ref: ref(project, id), To: cluster.EncodeRecord(to)}))
}

func (r *Router) Diff(ctx context.Context, project, id string, request sandbox.DiffRequest) (changes.Report, error) {
	response, err := call(ctx, r, rpc.Diff, &nodepb.DiffRequest{
		Ref: ref(project, id), Since: cluster.EncodeRecord(request.Since), Prefix: []byte(request.Prefix), Patch: request.Patch,
	})
	report := changes.Report{Patch: string(response.GetPatch()), Truncated: response.GetTruncated()}
	for _, each := range response.GetChanges() {
		report.Changes = append(report.Changes, changes.Change{
			Path: string(each.GetPath()), Kind: each.GetKind(), Type: each.GetType(), Size: each.GetSize(),
		})
	}
	return report, err
}

func (r *Router) Metrics(ctx context.Context, project, id string) (samples []sandbox.Sample, err error) {
	response, err := call(ctx, r, rpc.Metrics, ref(project, id))
	for _, each := range response.GetSamples() {
		usage := model.ResourceUsage{Memory: each.GetMemory(), Cache: each.GetCache(), Disk: each.GetDisk()}
		samples = append(samples, sandbox.Sample{At: each.GetAt().AsTime(), CPU: each.GetCpu(), ResourceUsage: usage})
	}
	return samples, err
}

func (r *Router) SetTimeout(ctx context.Context, project, id string, timeout time.Duration) error {
	setting := &nodepb.UpdateRequest_Timeout{Timeout: durationpb.New(timeout)}
	return send(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
}

func (r *Router) SetRetention(ctx context.Context, project, id string, retention time.Duration) error {
	setting := &nodepb.UpdateRequest_Retention{Retention: durationpb.New(retention)}
	return send(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
}

func (r *Router) SetEgress(ctx context.Context, project, id string, egress model.Egress) error {
	setting := &nodepb.UpdateRequest_Egress{Egress: cluster.EncodeRecord(egress)}
	return send(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
}

func (r *Router) SetForbidEmulation(ctx context.Context, project, id string, forbid bool) error {
	setting := &nodepb.UpdateRequest_ForbidEmulation{ForbidEmulation: forbid}
	return send(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
}

func (r *Router) CheckRuntime(ctx context.Context, name string) error {
	err := r.stack.Runtimes.Check(ctx, name)
	if err != nil && slices.ContainsFunc(r.node.Others(), func(node model.Node) bool { return node.Runs(name) }) {
		return nil
	}
	return err
}

func (r *Router) Pools() []model.PoolCount {
	counts := r.stack.Pools.Counts()
	for _, other := range r.node.Others() {
		counts = append(counts, other.Pools...)
	}
	return pool.Sum(counts)
}
