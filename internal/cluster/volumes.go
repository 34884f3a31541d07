package cluster

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"

	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/volume"
)

// ShareVolumes lets volumes migrate between this node and the others. It must precede any use of the manager.
func (n *Node) ShareVolumes(volumes *volume.Manager, artifacts *remote.Store) {
	volumes.JoinCluster(volume.Cluster{
		Peers: volumePeers{n, NewClient(n, nodepbconnect.NewVolumesClient)},
		DB:    n.Store, Remote: artifacts, NodeID: n.ID, Lease: n.Lease,
	})
	Register[nodepbconnect.VolumesHandler](n, nodepbconnect.NewVolumesHandler, volumesHandler{volumes})
}

type volumePeers struct {
	*Node
	client nodepbconnect.VolumesClient
}

func (p volumePeers) Offload(ctx context.Context, node, id string) error {
	_, err := p.client.Offload(To(ctx, node), &nodepb.OffloadRequest{VolumeId: id})
	return err
}

type volumesHandler struct{ volumes *volume.Manager }

func (h volumesHandler) Offload(ctx context.Context, request *nodepb.OffloadRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), h.volumes.Offload(ctx, request.GetVolumeId())
}
