package backend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// Postgres is a database server with its default durability settings, which trusts every client.
type Postgres struct {
	process
	owner syscall.Stat_t
}

// StartPostgres starts an empty database server. Close it even after an error.
func StartPostgres(ctx context.Context, place Place) (p *Postgres, err error) {
	p = new(Postgres)
	if p.process, err = newProcess(place, "postgres", "5432", syscall.SIGQUIT); err != nil {
		return p, err
	}
	if err := syscall.Stat(p.program, &p.owner); err != nil {
		return p, err
	}
	if err := os.Chown(p.dir, int(p.owner.Uid), int(p.owner.Gid)); err != nil {
		return p, err
	}
	initdb := p.command("initdb", "--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8",
		"--locale=C", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return p, fmt.Errorf("initdb: %w: %s", err, output)
	}
	if err := os.WriteFile(filepath.Join(p.dir, "data", "pg_hba.conf"), []byte("host all all all trust\n"), 0o600); err != nil {
		return p, err
	}
	return p, p.Start(ctx)
}

// command runs as the program's owner, who can surely read it. PostgreSQL refuses root, so a user namespace shows it another id.
func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	const shown = 1000
	cmd := exec.Command(filepath.Join(filepath.Dir(p.program), name), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: shown, HostID: int(p.owner.Uid), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: shown, HostID: int(p.owner.Gid), Size: 1}},
		Credential:  &syscall.Credential{Uid: shown, Gid: shown, NoSetGroups: true},
	}
	return cmd
}

// Start starts the server on its existing data, as after a Crash.
func (p *Postgres) Start(ctx context.Context) error {
	cmd := p.command("postgres", "-D", "data", "-h", p.IP, "-k", "", "-c", "shared_preload_libraries=pg_stat_statements")
	return p.start(ctx, cmd, func(ctx context.Context) error { return p.Query(ctx, "postgres", "SELECT 1", new(int)) })
}

// PID returns the id of the server's main process.
func (p *Postgres) PID() int { return p.running.Pid }

// URL returns the connection string of a database.
func (p *Postgres) URL(database string) string {
	return "postgres://postgres@" + p.Address() + "/" + database + "?sslmode=disable"
}

// Query runs a statement, and scans its one row if it is given targets.
func (p *Postgres) Query(ctx context.Context, database, statement string, targets ...any) error {
	config, err := pgx.ParseConfig(p.URL(database))
	if err != nil {
		return err
	}
	config.DialFunc = p.Dial
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	if len(targets) == 0 {
		_, err = conn.Exec(ctx, statement)
	} else {
		err = conn.QueryRow(ctx, statement).Scan(targets...)
	}
	return errors.Join(err, conn.Close(ctx))
}
