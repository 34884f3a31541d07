//go:build cluster

package db_test

import (
	"bytes"
	"database/sql"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cubby/internal/bench/backend/backendtest"
	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func TestMain(m *testing.M) { backendtest.Main(m) }

func join(t *testing.T, url, node string, lease time.Duration) *db.Shared {
	s, err := db.Connect(t.Context(), url, node)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	must(t, s.UseKey("the key"), s.Join(t.Context(), "address", lease, model.NodeStatus{}), got(s.BeginEncrypting(t.Context())).err)
	return s
}

func TestEncryptionWaitsForTheLastOldNode(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	// Without a key it reads and writes as a node of a release without encryption does.
	old, err := db.Connect(ctx, url, "old/1")
	must(t, err)
	defer old.Close()
	must(t, old.Join(ctx, "address", time.Hour, model.NodeStatus{}))
	upgraded := join(t, url, "new/1", time.Hour)
	storeCredential(t, old.Store, "first")
	storeCredential(t, upgraded.Store, "second")
	got(upgraded.BeginEncrypting(ctx)).is(t, false)
	requireCredential(t, old.Store, "second")

	file, err := sql.Open("pgx", url)
	must(t, err)
	defer file.Close()
	plainTables := func() (tables string, err error) {
		err = file.QueryRow(`SELECT coalesce(string_agg(tablename, ' ' ORDER BY tablename::text COLLATE "C"), '') FROM pg_tables
			WHERE strpos(table_to_xml((schemaname || '.' || tablename)::regclass, true, true, '')::text, $1) > 0 AND schemaname = 'public'`, credential).Scan(&tables)
		return tables, err
	}
	got(plainTables()).is(t, "builds idempotency_keys sandboxes task_inputs task_sessions tasks")

	must(t, old.Leave(ctx))
	got(upgraded.BeginEncrypting(ctx)).is(t, true)
	must(t, upgraded.EncryptOldRecords(ctx))
	storeCredential(t, upgraded.Store, "third")
	got(plainTables()).is(t, "")
	for _, id := range []string{"first", "second", "third"} {
		requireCredential(t, upgraded.Store, id)
	}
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

func TestABuriedNodeCommitsNothing(t *testing.T) {
	url, ctx := backendtest.Database(t), t.Context()
	a, b := join(t, url, "a/1", time.Hour), join(t, url, "b/1", time.Hour)
	running, paused := model.Sandbox{ID: "running", Project: "default", State: model.Starting}, model.Sandbox{ID: "paused", Project: "default", State: model.Paused}
	must(t, a.InsertSandbox(ctx, running), a.InsertSandbox(ctx, paused), a.ReserveRun(ctx, paused))
	running.State = model.Running
	must(t, a.StartSandbox(ctx, running, false, model.Event{At: then}), b.ClaimSandbox(ctx, "paused"))
	fails(t, b.UpdateSandbox(ctx, paused), "another node owns")
	got(a.ClaimProject(ctx, "default")).is(t, "a/1")
	got(b.ClaimProject(ctx, "default")).is(t, "a/1")
	fails(t, b.EvictNode(ctx, "a/1", 0), "no such record")

	// A lease that has run out can be renewed until the node is buried.
	must(t, a.Renew(ctx, -time.Minute, model.NodeStatus{}))
	fails(t, b.EvictNode(ctx, "a/1", time.Hour), "no such record")
	must(t, a.Renew(ctx, -time.Minute, model.NodeStatus{}), b.EvictNode(ctx, "a/1", time.Second))
	running.State = model.Paused
	for _, err := range []error{a.Renew(ctx, time.Hour, model.NodeStatus{}), a.UpdateSandbox(ctx, running), a.DeleteSandbox(ctx, paused), a.AddProject(ctx, model.Project{Name: "p"})} {
		if !errors.Is(err, db.ErrEvicted) {
			t.Errorf("got %v", err)
		}
	}
	log, err := b.Events(ctx, "default", "running", then, 9)
	got(log[len(log)-1].Message, err).is(t, "The sandbox was lost with its node, a")
	got(b.QuotaUsage(ctx, "default")).is(t, model.QuotaUsage{})
	got(b.ClaimProject(ctx, "default")).is(t, "b/1")
	must(t, b.ClaimSandbox(ctx, "paused"), b.UpdateSandbox(ctx, paused))

	// A successor fences off its node's earlier process, and owns what that did.
	successor := join(t, url, "b/1", time.Hour)
	fails(t, b.UpdateSandbox(ctx, paused), "lost its place")
	must(t, b.Leave(ctx), successor.UpdateSandbox(ctx, paused), successor.Leave(ctx))
	count(b.Nodes(ctx)).is(t, 0)
}

// breakAtCommit relays connections to the database. While armed, it cuts the next that sends a COMMIT, before or after passing that on.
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

func TestALostAnswerToACommitIsNotGuessed(t *testing.T) {
	var armed, passOn atomic.Bool
	url := strings.Replace(backendtest.Database(t), backendtest.Postgres(t).Address(), breakAtCommit(t, &armed, &passOn), 1)
	s, ctx := join(t, url, "a/1", time.Hour), t.Context()
	for name, arrives := range map[string]bool{"made": true, "undone": false} {
		armed.Store(true)
		passOn.Store(arrives)
		err := s.AddProject(ctx, model.Project{Name: name})
		_, absent := s.Project(ctx, name)
		if armed.Load() || (err == nil) != arrives || (absent == nil) != arrives || err != nil && !apierr.Is(err, apierr.Unavailable) {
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
