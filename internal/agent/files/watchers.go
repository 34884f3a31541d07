package files

import (
	"context"
	"crypto/rand"
	"path/filepath"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/users"
	"cubby/internal/agent/watch"
	"cubby/internal/proto/filesystempb"
)

const maxWatchers = 128

// watchRequest is what WatchDirRequest and CreateWatcherRequest have in common.
type watchRequest interface {
	GetPath() string
	GetRecursive() bool
	GetIncludeEntry() bool
	GetAllowNetworkMounts() bool
}

type watcher struct {
	*watch.Watcher
	root         string
	includeEntry bool
	accounts     *users.Accounts
}

func (s *Service) startWatcher(ctx context.Context, request watchRequest) (*watcher, error) {
	actor, root, err := s.resolve(ctx, request.GetPath())
	if err != nil {
		return nil, err
	}
	if err := requireDir(root); err != nil {
		return nil, err
	}
	if !request.GetAllowNetworkMounts() && isNetworkMount(root) {
		return nil, rpc.Invalid(
			"%q is on a shared mount, where changes made from outside go unseen: "+
				"set allow_network_mounts to watch it anyway", root)
	}
	if s.watching.Add(1) > maxWatchers {
		s.watching.Add(-1)
		return nil, rpc.Errorf(connect.CodeResourceExhausted, "the sandbox has %d watchers: stop some first", maxWatchers)
	}
	changes, err := watch.Start(root, request.GetRecursive())
	if err != nil {
		s.watching.Add(-1)
		return nil, withCode(err)
	}
	return &watcher{Watcher: changes, root: root, includeEntry: request.GetIncludeEntry(), accounts: actor.Accounts}, nil
}

func (s *Service) IsWatching() bool { return s.watching.Load() > 0 }

func (s *Service) stopWatcher(w *watcher) {
	w.Close()
	s.watching.Add(-1)
}

func isNetworkMount(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	switch stat.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC,
		unix.FUSE_SUPER_MAGIC, unix.V9FS_MAGIC:
		return true
	}
	return false
}

func (w *watcher) events() ([]*watch.Event, error) {
	events, err := w.Take()
	for _, event := range events {
		// After a removal or a rename, any file with that name is a different file.
		gone := event.GetType() == filesystempb.EventType_EVENT_TYPE_REMOVE ||
			event.GetType() == filesystempb.EventType_EVENT_TYPE_RENAME
		if w.includeEntry && !gone {
			event.Entry, _ = describe(filepath.Join(w.root, event.GetName()), w.accounts)
		}
		event.Name = rpc.Text(event.GetName())
	}
	return events, withCode(err)
}

// WatchDir streams the changes in a directory.
func (s *Service) WatchDir(
	ctx context.Context, req *filesystempb.WatchDirRequest, stream *connect.ServerStream[filesystempb.WatchDirResponse],
) error {
	w, err := s.startWatcher(ctx, req)
	if err != nil {
		return err
	}
	defer s.stopWatcher(w)
	start := &filesystempb.WatchDirResponse_Start{Start: &filesystempb.WatchDirResponse_StartEvent{}}
	if err := stream.Send(&filesystempb.WatchDirResponse{Event: start}); err != nil {
		return err
	}
	sendKeepalive := func() error {
		keepalive := &filesystempb.WatchDirResponse_Keepalive{Keepalive: &filesystempb.WatchDirResponse_KeepAlive{}}
		return stream.Send(&filesystempb.WatchDirResponse{Event: keepalive})
	}
	for {
		if err := rpc.Await(ctx, w.Ready, sendKeepalive); err != nil {
			return err
		}
		events, err := w.events()
		if err != nil {
			return err
		}
		for _, event := range events {
			change := &filesystempb.WatchDirResponse_Filesystem{Filesystem: event}
			if err := stream.Send(&filesystempb.WatchDirResponse{Event: change}); err != nil {
				return err
			}
		}
	}
}

// CreateWatcher starts a watcher that the client polls with GetWatcherEvents.
func (s *Service) CreateWatcher(
	ctx context.Context, req *filesystempb.CreateWatcherRequest,
) (*filesystempb.CreateWatcherResponse, error) {
	w, err := s.startWatcher(ctx, req)
	if err != nil {
		return nil, err
	}
	id := rand.Text()
	s.polled.Store(id, w)
	return &filesystempb.CreateWatcherResponse{WatcherId: id}, nil
}

// GetWatcherEvents returns the changes since the last call.
func (s *Service) GetWatcherEvents(
	_ context.Context, req *filesystempb.GetWatcherEventsRequest,
) (*filesystempb.GetWatcherEventsResponse, error) {
	w, ok := s.polled.Load(req.GetWatcherId())
	if !ok {
		return nil, unknownWatcher(req.GetWatcherId())
	}
	events, err := w.(*watcher).events()
	return &filesystempb.GetWatcherEventsResponse{Events: events}, err
}

// RemoveWatcher stops a polled watcher.
func (s *Service) RemoveWatcher(
	_ context.Context, req *filesystempb.RemoveWatcherRequest,
) (*filesystempb.RemoveWatcherResponse, error) {
	w, ok := s.polled.LoadAndDelete(req.GetWatcherId())
	if !ok {
		return nil, unknownWatcher(req.GetWatcherId())
	}
	s.stopWatcher(w.(*watcher))
	return &filesystempb.RemoveWatcherResponse{}, nil
}

func unknownWatcher(id string) error {
	return rpc.Errorf(connect.CodeNotFound, "no watcher has the id %q", id)
}
