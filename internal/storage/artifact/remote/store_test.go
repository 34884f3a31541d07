//go:build cluster

package remote

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"cubby/internal/bench/backend/backendtest"
	"cubby/internal/model"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
)

func TestMain(m *testing.M) { backendtest.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func openTwo(t *testing.T) [2]*Store { return openTwoOn(t, backendtest.Database(t)) }

func openTwoOn(t *testing.T, database string) (stores [2]*Store) {
	address := backendtest.Bucket(t)
	for i, node := range []string{"a/1", "b/1"} {
		records, err := db.Connect(t.Context(), database, node)
		must(t, err)
		t.Cleanup(func() { records.Close() })
		bucket, err := blob.OpenBucket(t.Context(), address)
		must(t, err, records.Join(t.Context(), "", time.Hour, model.NodeStatus{Protocol: model.ProtocolVersion}))
		stores[i], err = Open(records, bucket, t.TempDir())
		must(t, err)
	}
	return stores
}

func (d *Store) path(name string) string { return filepath.Join(d.dir, name) }

func (d *Store) write(t *testing.T, name string, content []byte) {
	must(t, os.MkdirAll(filepath.Dir(d.path(name)), 0o700), os.WriteFile(d.path(name), content, 0o750))
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func TestFilesArriveAsTheyWere(t *testing.T) {
	stores, ctx := openTwo(t), t.Context()
	from, to := stores[0], stores[1]
	files := map[string][]byte{
		"s/empty": {}, "s/in/exact": noise(pieceBytes), "s/in/ragged": append(make([]byte, pieceBytes), noise(pieceBytes+1)...),
	}
	for name, content := range files {
		from.write(t, name, content)
	}
	const far = 100 << 30
	sparse, err := os.Create(from.path("s/sparse"))
	must(t, err)
	_, err = sparse.WriteAt([]byte("middle"), far/2)
	must(t, err, sparse.Truncate(far), sparse.Close(), from.Upload(ctx, "s", from.path("s")))

	// A file that is added later joins the others.
	files["s/later"] = []byte("later")
	from.write(t, "s/later", files["s/later"])
	must(t, from.Upload(ctx, "s", from.path("s")), to.Fetch(ctx, "s", to.path("s")))
	for name, want := range files {
		got, err := os.ReadFile(to.path(name))
		if info, _ := os.Stat(to.path(name)); err != nil || !bytes.Equal(got, want) || info.Mode() != 0o750 {
			t.Errorf("%s differs: %v", name, err)
		}
	}
	sparse, err = os.Open(to.path("s/sparse"))
	must(t, err)
	defer sparse.Close()
	middle := make([]byte, len("middle"))
	_, err = sparse.ReadAt(middle, far/2)
	if info, _ := sparse.Stat(); err != nil || string(middle) != "middle" || info.Size() != far ||
		info.Sys().(*syscall.Stat_t).Blocks*512 > 2*pieceBytes {
		t.Errorf("the sparse file has %q, %+v, %v", middle, info, err)
	}
	if objects, err := to.records.Objects(ctx, "s"); err != nil || len(objects) != len(files)+1 {
		t.Errorf("%d files were sent: %v", len(objects), err)
	}
}

func TestAFolderIsUploadedInTwoTransactions(t *testing.T) {
	ctx, database := t.Context(), backendtest.Database(t)
	store := openTwoOn(t, database)[0]
	conn, err := pgx.Connect(ctx, database)
	must(t, err)
	defer conn.Close(ctx)
	for _, name := range []string{"s/a", "s/b", "s/c"} {
		store.write(t, name, []byte(name))
	}
	commits := func() (count int) {
		must(t, conn.QueryRow(ctx, "SELECT count(*) FROM commits").Scan(&count))
		return count
	}
	before := commits()
	must(t, store.Upload(ctx, "s", store.path("s")), store.Upload(ctx, "s", store.path("s")))
	if took := commits() - before; took != 2 {
		t.Errorf("it took %d", took)
	}
}

func TestDamageIsFoundBeforeUse(t *testing.T) {
	stores, ctx := openTwo(t), t.Context()
	from, to := stores[0], stores[1]
	for name, damage := range map[string]func(id string) error{
		"replaced": func(id string) error {
			return from.bucket.PutBytes(ctx, keyOf(id, 0), encoder().EncodeAll([]byte("CONTENT"), nil))
		},
		"swollen": func(id string) error {
			return from.bucket.PutBytes(ctx, keyOf(id, 0), encoder().EncodeAll(make([]byte, 1<<26), nil))
		},
		"garbled": func(id string) error { return from.bucket.PutBytes(ctx, keyOf(id, 0), []byte("garbage")) },
		"removed": func(id string) error { return from.bucket.RemoveAll(ctx, folderOf(id)) },
	} {
		from.write(t, name, []byte("content"))
		must(t, from.Upload(ctx, name, from.path(name)))
		objects, err := from.records.Objects(ctx, name)
		found, verifyErr := to.Verify(ctx, name)
		must(t, err, verifyErr, damage(objects[0].ID))
		if _, err := to.Verify(ctx, name); !found || !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: Verify found it: %v, and then gave %v", name, found, err)
		}
		err = to.Fetch(ctx, name, to.path(name))
		if _, absent := os.Stat(to.path(name)); err == nil || !strings.Contains(err.Error(), "is damaged") || absent == nil {
			t.Errorf("%s gave %v, and left %v", name, err, absent)
		}
	}
}

func TestOnlyWhatNoRecordNamesLeavesTheBucket(t *testing.T) {
	stores, ctx := openTwo(t), t.Context()
	d, dead := stores[0], stores[1]
	ids := map[string]string{"unfinished": "unfinished", "abandoned": "abandoned"}
	for _, name := range []string{"image", "paused", "released", "fresh", "held again"} {
		d.write(t, name, []byte(name))
		must(t, d.Upload(ctx, name, d.path(name)))
		objects, err := d.records.Objects(ctx, name)
		must(t, err)
		ids[name] = objects[0].ID
		if name != "fresh" {
			d.Release(name)
		}
	}
	for id, sender := range map[string]*Store{"unfinished": d, "abandoned": dead} {
		must(t, sender.records.BeginObjects(ctx, db.Object{ID: id, Name: id}), d.bucket.PutBytes(ctx, keyOf(id, 0), []byte(id)))
	}
	record := model.Sandbox{ID: "s", Project: "default", State: model.Paused}
	record.Spec = model.MachineSpec{Image: "image", Snapshot: model.Snapshot{ID: "paused"}}
	must(t, d.records.InsertSandbox(ctx, record), d.Upload(ctx, "held again", d.path("held again")),
		dead.records.Leave(ctx), d.Collect(ctx))
	for name, id := range ids {
		_, err := d.bucket.Bytes(ctx, keyOf(id, 0), 1)
		if errors.Is(err, fs.ErrNotExist) != (name == "released" || name == "abandoned") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestReleaseStopsAnUploadUnderWay(t *testing.T) {
	d := openTwo(t)[0]
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	d.write(t, "unwanted", []byte("content"))
	must(t, d.pieces.Acquire(ctx, piecesAtOnce)) // As when the bucket is slow.
	uploaded := make(chan error)
	go func() { uploaded <- d.Upload(ctx, "unwanted", d.path("unwanted")) }()
	for ticks := time.Tick(10 * time.Millisecond); ; {
		select {
		case <-ticks:
			d.Release("unwanted")
		case err := <-uploaded:
			if !errors.Is(err, context.Canceled) {
				t.Fatalf("the upload gave %v", err)
			}
			return
		}
	}
}

func TestTheCacheKeepsTheLastUsedThatFit(t *testing.T) {
	d, ctx := openTwo(t)[0], t.Context()
	roots := map[string]string{}
	for _, name := range []string{"used again", "old", "new", "only here"} {
		d.write(t, name, noise(1<<20))
		roots[name] = d.path(name)
		if name != "only here" {
			must(t, d.Upload(ctx, name, roots[name]))
		}
	}
	must(t, d.Fetch(ctx, "used again", roots["used again"]))
	if worth, err := d.WorthCaching(ctx, roots, 5<<19); err != nil || len(worth) != 2 || !worth["used again"] || !worth["new"] {
		t.Errorf("got %v, %v", worth, err)
	}
}
