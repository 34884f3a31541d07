-- Times are microseconds since 1970. All SQL here must also run on PostgreSQL.

-- +goose Up
CREATE TABLE projects (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL
);
INSERT INTO projects (id, created_at) VALUES ('default', 0);

CREATE TABLE api_keys (
    project    TEXT NOT NULL REFERENCES projects (id),
    name       TEXT NOT NULL,
    hash       TEXT NOT NULL UNIQUE,
    admin      BOOLEAN NOT NULL,
    created_at BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

-- The record is the whole sandbox, as JSON. The other columns repeat what is searched for.
CREATE TABLE sandboxes (
    id            TEXT PRIMARY KEY,
    project       TEXT NOT NULL REFERENCES projects (id),
    state         TEXT NOT NULL,
    template_id   TEXT NOT NULL,
    alias         TEXT NOT NULL,
    build_id      TEXT NOT NULL,
    started_at    BIGINT NOT NULL,
    expires_at    BIGINT,
    wakes         BOOLEAN NOT NULL,
    image         TEXT NOT NULL,
    snapshot_id   TEXT NOT NULL,
    binary_digest TEXT NOT NULL,
    record        TEXT NOT NULL
);
CREATE INDEX sandboxes_by_start ON sandboxes (project, started_at, id);
CREATE INDEX sandboxes_awake ON sandboxes (project, started_at, id) WHERE state IN ('running', 'suspended');
CREATE INDEX sandboxes_by_expiry ON sandboxes (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE sandbox_metadata (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    -- A hash of key and value, which may be too long for an index.
    pair       TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, pair)
);
CREATE INDEX sandbox_metadata_by_pair ON sandbox_metadata (pair, sandbox_id);

-- These outlive their sandbox, to say why it ended.
CREATE TABLE sandbox_events (
    project    TEXT NOT NULL REFERENCES projects (id),
    sandbox_id TEXT NOT NULL,
    at         BIGINT NOT NULL,
    level      TEXT NOT NULL,
    kind       TEXT NOT NULL,
    message    TEXT NOT NULL
);
CREATE INDEX sandbox_events_by_sandbox ON sandbox_events (sandbox_id, at);

CREATE TABLE idempotency_keys (
    project      TEXT NOT NULL REFERENCES projects (id),
    name         TEXT NOT NULL,
    request_hash TEXT NOT NULL,
    -- What the request makes, written before the work starts.
    result       TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    PRIMARY KEY (project, name)
);

CREATE TABLE templates (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    -- The id, if it was given none.
    name       TEXT NOT NULL,
    kind       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (project, name)
);

CREATE TABLE builds (
    id             TEXT PRIMARY KEY,
    template_id    TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    source_sandbox TEXT NOT NULL,
    created_at     BIGINT NOT NULL,
    image          TEXT NOT NULL,
    snapshot_id    TEXT NOT NULL,
    binary_digest  TEXT NOT NULL,
    blueprint      TEXT NOT NULL
);
CREATE INDEX builds_by_template ON builds (template_id);

CREATE TABLE tags (
    template_id TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    tag         TEXT NOT NULL,
    build_id    TEXT NOT NULL REFERENCES builds (id) ON DELETE CASCADE,
    PRIMARY KEY (template_id, tag)
);
CREATE INDEX tags_by_build ON tags (build_id);
