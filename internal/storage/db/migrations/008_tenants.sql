-- +goose Up
ALTER TABLE projects ADD COLUMN quota TEXT NOT NULL DEFAULT '{}';
-- A deleted project keeps its row, so that no successor inherits its history or caches.
ALTER TABLE projects ADD COLUMN deleted_at BIGINT;

ALTER TABLE sandboxes ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sandboxes_stored ON sandboxes (project, stored_bytes) WHERE stored_bytes > 0;
ALTER TABLE builds ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN stored_bytes BIGINT NOT NULL DEFAULT 0;
CREATE INDEX tasks_stored ON tasks (project, stored_bytes);

-- One stretch of a sandbox on one machine. It holds its part of the quota from when it is asked for.
CREATE TABLE runs (
    sandbox_id TEXT NOT NULL,
    asked_at   BIGINT NOT NULL,
    project    TEXT NOT NULL,
    cpus       BIGINT NOT NULL,
    memory_mb  BIGINT NOT NULL,
    -- False if it only carries on after a restart of the server.
    is_start   BOOLEAN NOT NULL,
    started_at BIGINT,
    ended_at   BIGINT,
    -- How much of it usage_hours has.
    metered_to BIGINT,
    settled    BOOLEAN NOT NULL DEFAULT FALSE,
    PRIMARY KEY (sandbox_id, asked_at)
);
CREATE INDEX runs_by_time ON runs (project, asked_at);
CREATE INDEX runs_unsettled ON runs (project, ended_at) WHERE NOT settled;

CREATE TABLE usage_hours (
    project            TEXT NOT NULL,
    hour               BIGINT NOT NULL,
    starts             BIGINT NOT NULL,
    running_seconds    DOUBLE PRECISION NOT NULL,
    cpu_seconds        DOUBLE PRECISION NOT NULL,
    memory_gb_seconds  DOUBLE PRECISION NOT NULL,
    storage_gb_seconds DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (project, hour)
);

-- One row: the time up to which storage is metered.
CREATE TABLE storage_meter (
    metered_to BIGINT
);
INSERT INTO storage_meter (metered_to) VALUES (NULL);

CREATE TABLE audit (
    project TEXT NOT NULL,
    at      BIGINT NOT NULL,
    id      TEXT NOT NULL,
    actor   TEXT NOT NULL,
    action  TEXT NOT NULL,
    target  TEXT NOT NULL,
    outcome TEXT NOT NULL,
    detail  TEXT NOT NULL,
    PRIMARY KEY (project, at, id)
);
