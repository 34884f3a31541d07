-- +goose Up
CREATE TABLE volumes (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    name       TEXT NOT NULL,
    size_mb    BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    UNIQUE (project, name)
);

-- Written with a sandbox's first record, so a volume cannot go from under a create.
CREATE TABLE sandbox_volumes (
    sandbox_id TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    volume_id  TEXT NOT NULL REFERENCES volumes (id),
    PRIMARY KEY (sandbox_id, volume_id)
);
CREATE INDEX sandbox_volumes_by_volume ON sandbox_volumes (volume_id, sandbox_id);
