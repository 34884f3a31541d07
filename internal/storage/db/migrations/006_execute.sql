-- +goose Up
-- A session is on record for as long as it has a sandbox.
CREATE TABLE execute_sessions (
    project    TEXT NOT NULL REFERENCES projects (id),
    owner      TEXT NOT NULL,
    name       TEXT NOT NULL,
    sandbox_id TEXT NOT NULL UNIQUE REFERENCES sandboxes (id) ON DELETE CASCADE,
    profile    TEXT NOT NULL,
    template   TEXT NOT NULL,
    PRIMARY KEY (project, owner, name)
);
