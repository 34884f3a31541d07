-- +goose Up
-- Names, with spaces between them.
ALTER TABLE api_keys ADD COLUMN profiles TEXT NOT NULL DEFAULT '';
ALTER TABLE api_keys ADD COLUMN revoked_at BIGINT;

ALTER TABLE sandboxes ADD COLUMN creator TEXT NOT NULL DEFAULT '';
CREATE INDEX sandboxes_by_creator ON sandboxes (project, creator, started_at, id);
ALTER TABLE sandbox_events ADD COLUMN creator TEXT NOT NULL DEFAULT '';

-- The caller whose snapshots have this name, or empty for the admins.
ALTER TABLE templates ADD COLUMN owner TEXT NOT NULL DEFAULT '';

-- The record is the whole escalation with its steps, as JSON. The other columns repeat what is searched for.
CREATE TABLE escalations (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    requester  TEXT NOT NULL,
    status     TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX escalations_by_time ON escalations (project, created_at, id);
CREATE INDEX escalations_by_requester ON escalations (project, requester, created_at, id);
CREATE INDEX escalations_by_status ON escalations (status);
