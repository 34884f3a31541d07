package router

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/service/sandbox"
)

// handler carries out RPCs with this node's manager. It never forwards them: the caller follows the owner.
type handler struct{ local *sandbox.Manager }

func done(err error) (*emptypb.Empty, error) { return new(emptypb.Empty), err }

func withRecord(record model.Sandbox, err error) (*nodepb.Record, error) {
	return cluster.EncodeRecord(record), err
}

func decodeTimeout(timeout *durationpb.Duration) *time.Duration {
	if timeout == nil {
		return nil
	}
	return new(timeout.AsDuration())
}

func decodeSave(options *nodepb.SaveOptions) sandbox.SaveOptions {
	return sandbox.SaveOptions{FilesOnly: options.GetFilesOnly(), NeedsMemory: options.GetNeedsMemory()}
}

func (h handler) Create(ctx context.Context, in *nodepb.CreateRequest) (*nodepb.Record, error) {
	record, err := cluster.DecodeRecord[model.Sandbox](in.GetSandbox())
	if err != nil {
		return nil, err
	}
	return withRecord(h.local.AcceptCreate(ctx, &sandbox.PendingCreate{Record: record, Pooled: in.GetPooled()}))
}

func (h handler) Connect(ctx context.Context, in *nodepb.ConnectRequest) (*nodepb.ConnectResponse, error) {
	size, err := cluster.DecodeRecord[model.Size](in.GetSize())
	if err != nil {
		return nil, err
	}
	record, resumed, err := h.local.Connect(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), sandbox.ConnectRequest{
		Timeout: decodeTimeout(in.GetTimeout()), FilesOnly: in.GetFilesOnly(), Size: size,
		AutoPause: in.AutoPause, OnlyPaused: in.GetOnlyPaused(),
	})
	return &nodepb.ConnectResponse{Sandbox: cluster.EncodeRecord(record), Resumed: resumed}, err
}

func (h handler) Pause(ctx context.Context, in *nodepb.PauseRequest) (*emptypb.Empty, error) {
	pause := sandbox.PauseRequest{SaveOptions: decodeSave(in.GetSave()), RequireAgent: in.GetRequireAgent()}
	return done(h.local.Pause(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), pause))
}

func (h handler) DropMemory(ctx context.Context, in *nodepb.SandboxRef) (*emptypb.Empty, error) {
	return done(h.local.DropMemory(ctx, in.GetProject(), in.GetId()))
}

func (h handler) ResumeSuspended(ctx context.Context, in *nodepb.SandboxRef) (*emptypb.Empty, error) {
	return done(h.local.ResumeSuspended(ctx, in.GetProject(), in.GetId()))
}

func (h handler) Wake(ctx context.Context, in *nodepb.SandboxRef) (*nodepb.Record, error) {
	return withRecord(h.local.Wake(ctx, in.GetProject(), in.GetId()))
}

func (h handler) End(ctx context.Context, in *nodepb.EndRequest) (*emptypb.Empty, error) {
	for reason, encoded := range endReasons {
		if encoded == in.GetReason() {
			return done(h.local.End(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), reason))
		}
	}
	return nil, fmt.Errorf("this release cannot end a sandbox for the reason %d", in.GetReason())
}

func (h handler) Update(ctx context.Context, in *nodepb.UpdateRequest) (*emptypb.Empty, error) {
	project, id := in.GetRef().GetProject(), in.GetRef().GetId()
	switch in.GetSetting().(type) {
	case *nodepb.UpdateRequest_Timeout:
		return done(h.local.SetTimeout(ctx, project, id, in.GetTimeout().AsDuration()))
	case *nodepb.UpdateRequest_Retention:
		return done(h.local.SetRetention(ctx, project, id, in.GetRetention().AsDuration()))
	case *nodepb.UpdateRequest_ForbidEmulation:
		return done(h.local.SetForbidEmulation(ctx, project, id, in.GetForbidEmulation()))
	case *nodepb.UpdateRequest_Egress:
		egress, err := cluster.DecodeRecord[model.Egress](in.GetEgress())
		if err != nil {
			return nil, err
		}
		return done(h.local.SetEgress(ctx, project, id, egress))
	}
	return nil, errors.New("this release cannot change that setting of a sandbox")
}

func (h handler) Snapshot(ctx context.Context, in *nodepb.SnapshotRequest) (*nodepb.SnapshotResponse, error) {
	build, err := h.local.Snapshot(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), sandbox.SnapshotRequest{
		SaveOptions: decodeSave(in.GetSave()),
		BuildID:     in.GetBuildId(), Tag: in.GetTag(), TemplateID: in.GetTemplateId(), Name: in.GetName(), Owner: in.GetOwner(),
	})
	return &nodepb.SnapshotResponse{
		TemplateId: build.Template.ID, CreatedAt: timestamppb.New(build.CreatedAt), Spec: cluster.EncodeRecord(build.Spec),
	}, err
}

func (h handler) Fork(ctx context.Context, in *nodepb.ForkRequest) (*nodepb.ForkResponse, error) {
	forks, err := h.local.Fork(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), int(in.GetCount()),
		decodeTimeout(in.GetTimeout()))
	out := new(nodepb.ForkResponse)
	for _, fork := range forks {
		out.Forks = append(out.Forks, &nodepb.ForkResponse_Fork{
			Sandbox: cluster.EncodeRecord(fork.Sandbox), Error: cluster.EncodeError(fork.Err),
		})
	}
	return out, err
}

func (h handler) Rollback(ctx context.Context, in *nodepb.RollbackRequest) (*nodepb.Record, error) {
	to, err := cluster.DecodeRecord[model.Source](in.GetTo())
	if err != nil {
		return nil, err
	}
	return withRecord(h.local.Rollback(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), to))
}

func (h handler) Diff(ctx context.Context, in *nodepb.DiffRequest) (*nodepb.DiffResponse, error) {
	since, err := cluster.DecodeRecord[*model.MachineSpec](in.GetSince())
	if err != nil {
		return nil, err
	}
	diff := sandbox.DiffRequest{Since: since, Prefix: string(in.GetPrefix()), Patch: in.GetPatch()}
	report, err := h.local.Diff(ctx, in.GetRef().GetProject(), in.GetRef().GetId(), diff)
	out := &nodepb.DiffResponse{Patch: []byte(report.Patch), Truncated: report.Truncated}
	for _, change := range report.Changes {
		out.Changes = append(out.Changes, &nodepb.DiffResponse_Change{
			Path: []byte(change.Path), Kind: change.Kind, Type: change.Type, Size: change.Size,
		})
	}
	return out, err
}

func (h handler) Metrics(ctx context.Context, in *nodepb.SandboxRef) (*nodepb.MetricsResponse, error) {
	samples, err := h.local.Metrics(ctx, in.GetProject(), in.GetId())
	out := new(nodepb.MetricsResponse)
	for _, sample := range samples {
		out.Samples = append(out.Samples, &nodepb.MetricsResponse_Sample{
			At: timestamppb.New(sample.At), Cpu: sample.CPU, Memory: sample.Memory, Cache: sample.Cache, Disk: sample.Disk,
		})
	}
	return out, err
}
