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

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"cubby/internal/cluster"
	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/image/changes"
	"cubby/internal/storage/volume"
	"cubby/internal/util/workgroup"
)

// Config is what a Router is made from.
type Config struct {
	Node     *cluster.Node
	Local    *sandbox.Manager
	Host     *machine.Host
	Runtimes machine.Runtimes
	Pools    *pool.Pools
	Capacity *capacity.Ledger
	Volumes  *volume.Manager
	// Work is the local manager's.
	Work *workgroup.Group
}

// Router implements sandbox.Service, and sandbox.Node for the manager beneath it.
type Router struct {
	// Service is the local manager. It serves the methods that only read the database.
	sandbox.Service
	config        Config
	node          *cluster.Node
	local, remote rpc

	// placeMu guards pendingCreates: the creates that were placed on this node and are still under way.
	placeMu        sync.Mutex
	pendingCreates map[*sandbox.PendingCreate]bool
}

type rpc = nodepbconnect.SandboxesClient

// New also serves the other nodes' requests for this node's sandboxes.
func New(config Config) *Router {
	node := config.Node
	r := &Router{
		Service: config.Local, config: config, node: node,
		local: handler{config.Local}, remote: cluster.NewClient(node, nodepbconnect.NewSandboxesClient),
		pendingCreates: map[*sandbox.PendingCreate]bool{},
	}
	cluster.Register[nodepbconnect.SandboxesHandler](node, nodepbconnect.NewSandboxesHandler, r.local)
	node.Handle(agentPath+"/", http.HandlerFunc(r.serveAgent))
	return r
}

// Start ties the host's machines to the node's lease. It follows the local manager's Start.
func (r *Router) Start() {
	r.node.WatchLease(func(held bool) {
		r.config.Host.SetLeaseLost(!held)
		if held {
			// Changes that could not be recorded meanwhile may have left something behind.
			r.config.Local.ReconcileSoon()
		}
	})
	// This cannot wait for the manager's Close, which waits for work that waits for a halted machine.
	r.node.OnEvicted(r.config.Host.KillAll)
	r.config.Work.Go(r.resumeSuspendedLoop)
}

// call runs an RPC on the node that owns its sandbox.
func call[In, Out any](
	ctx context.Context, r *Router, method func(rpc, context.Context, *connect.Request[In]) (*connect.Response[Out], error),
	in *In,
) (*Out, error) {
	via := func(to rpc) func(context.Context) (*connect.Response[Out], error) {
		return func(ctx context.Context) (*connect.Response[Out], error) {
			return method(to, ctx, connect.NewRequest(in))
		}
	}
	response, err := cluster.FollowOwner(ctx, r.node, via(r.local), via(r.remote))
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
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

// Connect implements sandbox.Service.
func (r *Router) Connect(ctx context.Context, project, id string, request sandbox.ConnectRequest) (model.Sandbox, bool, error) {
	response, err := call(ctx, r, rpc.Connect, &nodepb.ConnectRequest{
		Ref: ref(project, id), Timeout: encodeTimeout(request.Timeout), FilesOnly: request.FilesOnly,
		Size: cluster.EncodeRecord(request.Size), AutoPause: request.AutoPause, OnlyPaused: request.OnlyPaused,
	})
	if err != nil {
		return model.Sandbox{}, false, err
	}
	record, err := cluster.DecodeRecord[model.Sandbox](response.GetSandbox())
	return record, response.GetResumed(), err
}

// Pause implements sandbox.Service.
func (r *Router) Pause(ctx context.Context, project, id string, request sandbox.PauseRequest) error {
	_, err := call(ctx, r, rpc.Pause, &nodepb.PauseRequest{
		Ref: ref(project, id), Save: encodeSave(request.SaveOptions), RequireAgent: request.RequireAgent,
	})
	return err
}

// DropMemory implements sandbox.Service.
func (r *Router) DropMemory(ctx context.Context, project, id string) error {
	_, err := call(ctx, r, rpc.DropMemory, ref(project, id))
	return err
}

// Kill implements sandbox.Service.
func (r *Router) Kill(ctx context.Context, project, id string) error {
	return r.End(ctx, project, id, sandbox.Killed)
}

// Discard implements sandbox.Service.
func (r *Router) Discard(ctx context.Context, project, id string) error {
	return r.End(ctx, project, id, sandbox.Discarded)
}

var endReasons = map[sandbox.EndReason]nodepb.EndRequest_Reason{
	sandbox.Killed:        nodepb.EndRequest_REASON_KILLED,
	sandbox.Discarded:     nodepb.EndRequest_REASON_DISCARDED,
	sandbox.Orphaned:      nodepb.EndRequest_REASON_ORPHANED,
	sandbox.RetentionOver: nodepb.EndRequest_REASON_RETENTION_OVER,
}

// End implements sandbox.Node.
func (r *Router) End(ctx context.Context, project, id string, reason sandbox.EndReason) error {
	_, err := call(ctx, r, rpc.End, &nodepb.EndRequest{Ref: ref(project, id), Reason: endReasons[reason]})
	return err
}

// Snapshot implements sandbox.Service.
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

// Fork implements sandbox.Service.
func (r *Router) Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]sandbox.Fork, error) {
	response, err := call(ctx, r, rpc.Fork, &nodepb.ForkRequest{
		Ref: ref(project, id), Count: int64(count), Timeout: encodeTimeout(timeout),
	})
	var forks []sandbox.Fork
	for _, each := range response.GetForks() {
		fork := sandbox.Fork{Err: cluster.DecodeError(each.GetError(), "")}
		if fork.Err == nil {
			fork.Sandbox, fork.Err = cluster.DecodeRecord[model.Sandbox](each.GetSandbox())
		}
		forks = append(forks, fork)
	}
	return forks, err
}

// Rollback implements sandbox.Service.
func (r *Router) Rollback(ctx context.Context, project, id string, to model.Source) (model.Sandbox, error) {
	response, err := call(ctx, r, rpc.Rollback, &nodepb.RollbackRequest{Ref: ref(project, id), To: cluster.EncodeRecord(to)})
	if err != nil {
		return model.Sandbox{}, err
	}
	return cluster.DecodeRecord[model.Sandbox](response)
}

// Diff implements sandbox.Service.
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

// Metrics implements sandbox.Service.
func (r *Router) Metrics(ctx context.Context, project, id string) (samples []sandbox.Sample, err error) {
	response, err := call(ctx, r, rpc.Metrics, ref(project, id))
	for _, each := range response.GetSamples() {
		samples = append(samples, sandbox.Sample{
			At: each.GetAt().AsTime(), CPU: each.GetCpu(), Memory: each.GetMemory(), Cache: each.GetCache(), Disk: each.GetDisk(),
		})
	}
	return samples, err
}

// SetTimeout implements sandbox.Service.
func (r *Router) SetTimeout(ctx context.Context, project, id string, timeout time.Duration) error {
	setting := &nodepb.UpdateRequest_Timeout{Timeout: durationpb.New(timeout)}
	_, err := call(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
	return err
}

// SetRetention implements sandbox.Service.
func (r *Router) SetRetention(ctx context.Context, project, id string, retention time.Duration) error {
	setting := &nodepb.UpdateRequest_Retention{Retention: durationpb.New(retention)}
	_, err := call(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
	return err
}

// SetEgress implements sandbox.Service.
func (r *Router) SetEgress(ctx context.Context, project, id string, egress model.Egress) error {
	setting := &nodepb.UpdateRequest_Egress{Egress: cluster.EncodeRecord(egress)}
	_, err := call(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
	return err
}

// SetForbidEmulation implements sandbox.Service.
func (r *Router) SetForbidEmulation(ctx context.Context, project, id string, forbid bool) error {
	setting := &nodepb.UpdateRequest_ForbidEmulation{ForbidEmulation: forbid}
	_, err := call(ctx, r, rpc.Update, &nodepb.UpdateRequest{Ref: ref(project, id), Setting: setting})
	return err
}

// CheckRuntime implements sandbox.Service.
func (r *Router) CheckRuntime(ctx context.Context, name string) error {
	err := r.config.Runtimes.Check(ctx, name)
	if err != nil && slices.ContainsFunc(r.node.Others(), func(node model.Node) bool { return node.Runs(name) }) {
		return nil
	}
	return err
}

// Pools implements sandbox.Service.
func (r *Router) Pools() []model.PoolCount {
	counts := r.config.Pools.Counts()
	for _, other := range r.node.Others() {
		counts = append(counts, other.Pools...)
	}
	return pool.Sum(counts)
}
