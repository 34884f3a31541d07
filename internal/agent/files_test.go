package agent

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"cubby/internal/proto/filesystempb"
)

func (a *testAgent) stat(path string) *filesystempb.EntryInfo {
	a.Helper()
	return must(a, a.files.Stat, &filesystempb.StatRequest{Path: path}).GetEntry()
}

func (a *testAgent) list(path string, depth uint32) []string {
	a.Helper()
	var names []string
	for _, entry := range must(a, a.files.ListDir, &filesystempb.ListDirRequest{Path: path, Depth: depth}).GetEntries() {
		names = append(names, strings.TrimPrefix(entry.GetPath(), a.home+"/"))
	}
	return names
}

func TestStat(t *testing.T) {
	a := startAgent(t)
	a.put("file", "abc")
	a.ok(os.Chmod(a.path("file"), 0o640), os.Chown(a.path("file"), userID, groupID), os.Mkdir(a.path("dir"), 0o755),
		os.Symlink("dir", a.path("link")), os.Symlink("nowhere", a.path("broken")))
	file := a.stat("~/file")
	a.equal([]any{file.GetName(), file.GetPath(), file.GetType(), file.GetSize()},
		[]any{"file", a.path("file"), "FILE_TYPE_FILE", 3})
	a.equal([]any{file.GetMode(), file.GetPermissions(), file.GetOwner(), file.GetGroup()},
		[]any{0o640, "-rw-r-----", "user", "user"})
	link := a.stat("link")
	a.equal([]any{link.GetType(), link.GetIsSymlink(), link.GetSymlinkTarget()},
		[]any{"FILE_TYPE_DIRECTORY", true, a.path("dir")})
	a.equal([]any{a.stat("broken").GetType(), a.stat("").GetPath()}, []any{"FILE_TYPE_SYMLINK", a.home})
	for _, missing := range []string{"missing", "file/below"} {
		failsWith(a, connect.CodeNotFound, a.files.Stat, &filesystempb.StatRequest{Path: missing})
	}
}

func brief(event *filesystempb.FilesystemEvent) string {
	return strings.TrimPrefix(event.GetType().String(), "EVENT_TYPE_") + " " + event.GetName()
}

// poller returns a function that collects a new watcher's events up to a given one.
func (a *testAgent) poller(request *filesystempb.CreateWatcherRequest) func(last string) []string {
	id := must(a, a.files.CreateWatcher, request).GetWatcherId()
	a.Cleanup(func() {
		remove := &filesystempb.RemoveWatcherRequest{WatcherId: id}
		_, err := a.files.RemoveWatcher(context.Background(), remove)
		a.ok(err)
		_, err = a.files.RemoveWatcher(context.Background(), remove)
		a.equal(connect.CodeOf(err), connect.CodeNotFound)
	})
	return func(last string) (seen []string) {
		a.eventually("the watcher reports "+last, func() bool {
			response := must(a, a.files.GetWatcherEvents, &filesystempb.GetWatcherEventsRequest{WatcherId: id})
			for _, event := range response.GetEvents() {
				seen = append(seen, brief(event))
			}
			return slices.Contains(seen, last)
		})
		return slices.Compact(seen)
	}
}

func TestPolledWatchReportsEachKindOfChange(t *testing.T) {
	a := startAgent(t)
	a.ok(os.Mkdir(a.path("sub"), 0o755))
	until := a.poller(&filesystempb.CreateWatcherRequest{})
	a.put("sub/unseen", "\n")
	a.put("f", "\n")
	a.ok(os.Chmod(a.path("f"), 0o600), os.Rename(a.path("f"), a.path("g")), os.Remove(a.path("g")))
	a.equal(until("REMOVE g"), []string{"CREATE f", "WRITE f", "CHMOD f", "RENAME f", "CREATE g", "REMOVE g"})
	failsWith(a, connect.CodeInvalidArgument, a.files.CreateWatcher, &filesystempb.CreateWatcherRequest{Path: "sub/unseen"})
}

func TestRecursiveWatchFollowsNewAndRenamedDirectories(t *testing.T) {
	a := startAgent(t)
	until := a.poller(&filesystempb.CreateWatcherRequest{Recursive: true})
	a.ok(os.MkdirAll(a.path("a/b/c"), 0o755))
	a.equal(until("CREATE a/b/c"), []string{"CREATE a", "CREATE a/b", "CREATE a/b/c"})
	a.ok(os.Rename(a.path("a"), a.path("z")), os.Mkdir(a.path("marker"), 0o755))
	until("CREATE marker")
	a.ok(os.Remove(a.path("z/b/c")))
	a.equal(until("REMOVE z/b/c"), []string{"REMOVE z/b/c"})
	a.upload("new/deep/file", "x")
	until("WRITE new/deep/file")
}

func TestWatchSeesAnUploadOverAFileAsAWrite(t *testing.T) {
	a := startAgent(t)
	for _, name := range []string{"small", "large"} {
		a.upload(name, "")
	}
	until := a.poller(&filesystempb.CreateWatcherRequest{})
	a.upload("small", "x")
	a.upload("large", large)
	a.equal(until("WRITE large"), []string{"WRITE small", "WRITE large"})
}

func TestStreamedWatchIncludesEntries(t *testing.T) {
	a := startAgent(t)
	stream, err := a.files.WatchDir(t.Context(), &filesystempb.WatchDirRequest{IncludeEntry: true})
	a.ok(err)
	defer func() { _ = stream.Close() }()
	a.equal(stream.Receive() && stream.Msg().GetStart() != nil, true)
	a.ok(os.Mkdir(a.path("new"), 0o755))
	a.equal(stream.Receive(), true)
	event := stream.Msg().GetFilesystem()
	a.equal([]any{brief(event), event.GetEntry().GetPath()}, []any{"CREATE new", a.path("new")})
}

func TestUnreadWatcherFailsRatherThanGrows(t *testing.T) {
	a := startAgent(t)
	a.put("0", "")
	a.put("1", "")
	id := must(a, a.files.CreateWatcher, &filesystempb.CreateWatcherRequest{}).GetWatcherId()
	for i := range 50000 {
		a.ok(os.Chmod(a.path(fmt.Sprint(i%2)), 0o600))
	}
	a.eventually("the watcher reports its overflow", func() bool {
		_, err := a.files.GetWatcherEvents(t.Context(), &filesystempb.GetWatcherEventsRequest{WatcherId: id})
		return connect.CodeOf(err) == connect.CodeResourceExhausted
	})
}
