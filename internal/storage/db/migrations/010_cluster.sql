-- +goose Up
-- The node that alone may change it. Empty is none, or a server on its own.
ALTER TABLE sandboxes ADD COLUMN node TEXT NOT NULL DEFAULT '';
CREATE INDEX sandboxes_by_node ON sandboxes (node, state);
CREATE INDEX sandboxes_suspended ON sandboxes (id) WHERE state = 'suspended';

-- A volume of a cluster is on a node's disk, or else parked in the bucket under a name.
ALTER TABLE volumes ADD COLUMN node TEXT NOT NULL DEFAULT '';
ALTER TABLE volumes ADD COLUMN parked_as TEXT NOT NULL DEFAULT '';

-- What metered_to was before the last metering.
ALTER TABLE runs ADD COLUMN metered_from BIGINT;
CREATE INDEX runs_reserved ON runs (sandbox_id) WHERE started_at IS NULL;
CREATE INDEX build_attempts_under_way ON build_attempts (template_id) WHERE status = 'building';

-- The rest stays empty on a server of its own.

-- What all nodes must agree on.
CREATE TABLE accords (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- The id lasts as long as a data directory, and the run as long as a process.
CREATE TABLE nodes (
    id          TEXT PRIMARY KEY,
    run         TEXT NOT NULL UNIQUE,
    address     TEXT NOT NULL,
    lease_until BIGINT NOT NULL,
    status      TEXT NOT NULL
);

CREATE TABLE commits (
    run    TEXT NOT NULL REFERENCES nodes (run) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    PRIMARY KEY (run, number)
);

-- The node that runs a project's tasks, builds, sessions and grants.
CREATE TABLE stewards (
    project TEXT PRIMARY KEY,
    node    TEXT NOT NULL REFERENCES nodes (id) ON DELETE CASCADE
);
CREATE INDEX stewards_by_node ON stewards (node);

-- A file in the bucket. Without a manifest it is on its way in or out.
CREATE TABLE objects (
    id         TEXT PRIMARY KEY,
    -- The image, snapshot, binary or parked volume that it is a part of.
    name       TEXT NOT NULL,
    path       TEXT NOT NULL,
    manifest   TEXT,
    -- The run that sent it.
    sender     TEXT NOT NULL,
    touched_at BIGINT NOT NULL
);
CREATE INDEX objects_by_name ON objects (name);

CREATE TABLE built_ins (
    recipe     TEXT PRIMARY KEY,
    -- Later recipes of a series replace earlier ones.
    series     TEXT NOT NULL,
    digest     TEXT NOT NULL,
    image      TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
