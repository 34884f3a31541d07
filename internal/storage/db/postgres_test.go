//go:build cluster

package db_test

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pressly/goose/v3"

	"cubby/internal/bench/backend/backendtest"
	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func TestMain(m *testing.M) { backendtest.Main(m) }

var status = model.NodeStatus{Protocol: model.ProtocolVersion}

func join(t *testing.T, url, node string, lease time.Duration) *db.Shared {
	s, err := db.Connect(t.Context(), url, node)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	must(t, s.UseKey("the key"), s.Join(t.Context(), "address", lease, status))
	return s
}

func openRaw(t *testing.T, url string) *sql.DB {
	raw, err := sql.Open("pgx", url)
	must(t, err)
	t.Cleanup(func() { raw.Close() })
	return raw
}

func queryText(raw *sql.DB, query string, args ...any) (text string, err error) {
	err = raw.QueryRow(query, args...).Scan(&text)
	return text, err
}

func TestPlainRecordsOfAnEarlierReleaseAreEncrypted(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	// Without a key, a store writes as a release without encryption does.
	old, err := db.Connect(ctx, url, "old/1")
	must(t, err)
	defer old.Close()
	must(t, old.Join(ctx, "address", time.Hour, model.NodeStatus{}))
	storeCredential(t, old.Store, "first")
	must(t, old.Leave(ctx))

	raw := openRaw(t, url)
	const plainTables = `SELECT coalesce(string_agg(tablename, ' ' ORDER BY tablename::text COLLATE "C"), '') FROM pg_tables
		WHERE strpos(table_to_xml((schemaname || '.' || tablename)::regclass, true, true, '')::text, $1) > 0
		AND schemaname = 'public'`
	got(queryText(raw, plainTables, credential)).is(t, "builds idempotency_keys sandboxes task_inputs task_sessions tasks")

	upgraded := join(t, url, "new/1", time.Hour)
	requireCredential(t, upgraded.Store, "first")
	storeCredential(t, upgraded.Store, "second")
	got(queryText(raw, `SELECT substr(record, 1, 7) FROM sandboxes WHERE id = 'second'`)).is(t, "sealed:")
	must(t, upgraded.EncryptOldRecords(ctx))
	storeCredential(t, upgraded.Store, "third")
	got(queryText(raw, plainTables, credential)).is(t, "")
	for _, id := range []string{"first", "second", "third"} {
		requireCredential(t, upgraded.Store, id)
	}
}

func TestANodeOfAnotherProtocolIsRefusedBeforeItMigrates(t *testing.T) {
	const firstReleaseSchema = 11
	const schema = `SELECT (SELECT max(version_id) FROM goose_db_version) || ' ' || string_agg(relname, ' ' ORDER BY relname)
		FROM pg_class WHERE relnamespace = 'public'::regnamespace`
	for name, unblock := range map[string]string{
		"the old node has left":        `DELETE FROM nodes`,
		"its lease has expired":        `UPDATE nodes SET lease_until = 0`,
		"the new node replaces it":     `UPDATE nodes SET id = 'new/1'`,
		"it has the same protocol now": fmt.Sprintf(`UPDATE nodes SET status = '{"protocol":%d}'`, model.ProtocolVersion),
	} {
		t.Run(name, func(t *testing.T) {
			url, ctx := backendtest.Database(t), t.Context()
			raw := openRaw(t, url)
			migrations, err := goose.NewProvider(goose.DialectPostgres, raw, os.DirFS("migrations"))
			must(t, err)
			must(t, got(migrations.UpTo(ctx, firstReleaseSchema)).err)
			must(t, got(raw.Exec(`INSERT INTO nodes (id, run, address, lease_until, status)
				VALUES ('old/1', 'run', 'address', $1, '{"version":"v0"}')`, time.Now().Add(time.Hour).UnixMicro())).err)
			before, err := queryText(raw, schema)
			must(t, err)

			fails(t, got(db.Connect(ctx, url, "new/1")).err, "stop every node")
			got(queryText(raw, schema)).is(t, before)

			must(t, got(raw.Exec(unblock)).err)
			join(t, url, "new/1", time.Hour)
			got(migrations.HasPending(ctx)).is(t, false)
		})
	}
}

func TestTheProtocolCheckSeesANodeThatJoinedLater(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	a, b := join(t, url, "a/1", time.Hour), join(t, url, "b/1", time.Hour)
	must(t, a.CheckProtocol(ctx), b.Renew(ctx, time.Hour, model.NodeStatus{Protocol: model.ProtocolVersion + 1}))
	fails(t, a.CheckProtocol(ctx), "stop every node")
}

func TestPostgres(t *testing.T) {
	runSuite(t, func(t *testing.T) *db.Store { return join(t, backendtest.Database(t), "a/1", time.Hour).Store })
}

func TestNodesThatStartTogetherMigrateOnce(t *testing.T) {
	url := backendtest.Database(t)
	var starting sync.WaitGroup
	for range 4 {
		starting.Go(func() {
			if s, err := db.Connect(t.Context(), url, ""); err != nil {
				t.Error(err)
			} else {
				s.Close()
			}
		})
	}
	starting.Wait()
}

func TestADamagedSandboxIsLostWithItsNode(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	a, b := join(t, url, "a/1", time.Hour), join(t, url, "b/1", time.Hour)
	running := model.Sandbox{ID: "running", Project: "default", State: model.Starting}
	must(t, a.InsertSandbox(ctx, running))
	running.State = model.Running
	must(t, a.StartSandbox(ctx, running, false, model.Event{At: then}))
	must(t, got(openRaw(t, url).Exec(`UPDATE sandboxes SET record = record || 'A'`)).err)

	must(t, a.Renew(ctx, -time.Minute, status), b.EvictNode(ctx, "a/1", time.Second))
	fails(t, got(b.Sandbox(ctx, "running")).err, "no such record")
	got(b.QuotaUsage(ctx, "default")).is(t, model.QuotaUsage{})
}

func TestAnEvictedNodeCommitsNothing(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	a, b := join(t, url, "a/1", time.Hour), join(t, url, "b/1", time.Hour)
	running := model.Sandbox{ID: "running", Project: "default", State: model.Starting}
	paused := model.Sandbox{ID: "paused", Project: "default", State: model.Paused}
	must(t, a.InsertSandbox(ctx, running), a.InsertSandbox(ctx, paused), a.ReserveRun(ctx, paused))
	running.State = model.Running
	must(t, a.StartSandbox(ctx, running, false, model.Event{At: then}), b.ClaimSandbox(ctx, "paused"))
	fails(t, b.UpdateSandbox(ctx, paused), "another node owns")
	got(a.ClaimProject(ctx, "default")).is(t, "a/1")
	got(b.ClaimProject(ctx, "default")).is(t, "a/1")
	fails(t, b.EvictNode(ctx, "a/1", 0), "no such record")

	// An expired lease can be renewed until the node is evicted.
	must(t, a.Renew(ctx, -time.Minute, status))
	fails(t, b.EvictNode(ctx, "a/1", time.Hour), "no such record")
	must(t, a.Renew(ctx, -time.Minute, status), b.EvictNode(ctx, "a/1", time.Second))
	running.State = model.Paused
	for _, err := range []error{
		a.Renew(ctx, time.Hour, status), a.UpdateSandbox(ctx, running),
		a.DeleteSandbox(ctx, paused), a.AddProject(ctx, model.Project{Name: "p"}),
	} {
		if !errors.Is(err, db.ErrEvicted) {
			t.Errorf("got %v", err)
		}
	}
	log, err := b.Events(ctx, "default", "running", then, 9)
	got(log[len(log)-1].Message, err).is(t, "The sandbox was lost with its node, a")
	got(b.QuotaUsage(ctx, "default")).is(t, model.QuotaUsage{})
	got(b.ClaimProject(ctx, "default")).is(t, "b/1")
	must(t, b.ClaimSandbox(ctx, "paused"), b.UpdateSandbox(ctx, paused))

	// A node's new process fences the previous one, and inherits what it owned.
	successor := join(t, url, "b/1", time.Hour)
	fails(t, b.UpdateSandbox(ctx, paused), "lost its place")
	must(t, b.Leave(ctx), successor.UpdateSandbox(ctx, paused), successor.Leave(ctx))
	count(b.Nodes(ctx)).is(t, 0)
}

// breakAtCommit relays connections to the database. While armed, it cuts the next that sends a COMMIT, before or after
// passing that on.
func breakAtCommit(t *testing.T, armed, passOn *atomic.Bool) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	database := backendtest.Postgres(t).Address()
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", database)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		for message := make([]byte, 1<<16); ; {
			n, err := client.Read(message)
			cut := bytes.HasSuffix(message[:n], []byte("commit\x00")) && armed.Swap(false)
			if cut {
				// The client learns of the break while the database has yet to decide.
				client.Close()
				time.Sleep(300 * time.Millisecond)
			}
			if !cut || passOn.Load() {
				_, _ = server.Write(message[:n])
			}
			if cut || err != nil {
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestALostResponseToACommitIsNotGuessed(t *testing.T) {
	var armed, passOn atomic.Bool
	url := strings.Replace(backendtest.Database(t), backendtest.Postgres(t).Address(), breakAtCommit(t, &armed, &passOn), 1)
	s, ctx := join(t, url, "a/1", time.Hour), t.Context()
	for name, arrives := range map[string]bool{"made": true, "undone": false} {
		armed.Store(true)
		passOn.Store(arrives)
		err := s.AddProject(ctx, model.Project{Name: name})
		_, absent := s.Project(ctx, name)
		if armed.Load() || (err == nil) != arrives || (absent == nil) != arrives ||
			err != nil && !apierr.Is(err, apierr.Unavailable) {
			t.Errorf("%s: the write gave %v, and the read %v", name, err, absent)
		}
	}
}

func TestTextThatPostgresCannotHoldIsBadInput(t *testing.T) {
	s := join(t, backendtest.Database(t), "a/1", time.Hour)
	for _, name := range []string{"\x00", "\xff"} {
		if _, err := s.Secret(t.Context(), "default", name); !apierr.Is(err, apierr.Invalid) {
			t.Errorf("%q gave %v", name, err)
		}
	}
}

func TestASleeperIsListedForTheLeaderOnlyOnceItIsDue(t *testing.T) {
	s, ctx := join(t, backendtest.Database(t), "a/1", time.Hour), t.Context()
	for _, record := range []model.Sandbox{
		{ID: "waiting", EndAt: time.Now().Add(time.Hour)},
		{ID: "asleep", Asleep: true, EndAt: time.Now().Add(time.Hour)},
		{ID: "due", Asleep: true, EndAt: time.Now()},
	} {
		record.Project, record.State = "default", model.Suspended
		must(t, s.UpdateSandbox(ctx, record))
	}
	count(s.SuspendedSandboxes(ctx)).is(t, 2)
	count(s.ExpiredSandboxIDs(ctx, time.Now())).is(t, 0)
	counts, err := s.Counts(ctx)
	got(counts.Sandboxes, err).is(t, map[string]int{"suspended": 1, "asleep": 2})
}
