-- +goose Up
-- The record is the task, as JSON. The columns before it repeat what is searched
-- for, and those after it change by themselves.
CREATE TABLE tasks (
    id              TEXT PRIMARY KEY,
    project         TEXT NOT NULL REFERENCES projects (id),
    owner           TEXT NOT NULL,
    session         TEXT NOT NULL,
    status          TEXT NOT NULL,
    created_at      BIGINT NOT NULL,
    ended_at        BIGINT,
    idempotency_key TEXT,
    request_hash    TEXT NOT NULL,
    record          TEXT NOT NULL,
    log             TEXT NOT NULL,
    cancelled       BOOLEAN NOT NULL,
    delivery        TEXT NOT NULL,
    UNIQUE (project, owner, idempotency_key)
);
CREATE INDEX tasks_by_creation ON tasks (project, created_at, id);
CREATE INDEX tasks_by_end ON tasks (ended_at, project);

-- What a task needs only until it ends: its files, variables and webhook secret.
CREATE TABLE task_inputs (
    task_id TEXT PRIMARY KEY REFERENCES tasks (id) ON DELETE CASCADE,
    input   TEXT NOT NULL
);

-- Runs of a task's events, one JSON value a line. The lines are NULL once a blob has them.
CREATE TABLE task_events (
    task_id  TEXT NOT NULL REFERENCES tasks (id) ON DELETE CASCADE,
    first_id BIGINT NOT NULL,
    last_id  BIGINT NOT NULL,
    lines    TEXT,
    PRIMARY KEY (task_id, last_id)
);

-- Removed tasks, for as long as their blobs may exist.
CREATE TABLE task_remains (
    task_id TEXT PRIMARY KEY,
    project TEXT NOT NULL
);

CREATE TABLE task_sessions (
    project    TEXT NOT NULL REFERENCES projects (id),
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    sandbox_id TEXT NOT NULL,
    used       BOOLEAN NOT NULL,
    place      TEXT NOT NULL,
    PRIMARY KEY (project, owner, name)
);
