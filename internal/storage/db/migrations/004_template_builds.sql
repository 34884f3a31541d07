-- +goose Up
ALTER TABLE templates ADD COLUMN public BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE templates ADD COLUMN build_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE templates ADD COLUMN spawn_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE templates ADD COLUMN last_spawned_at BIGINT;
ALTER TABLE tags ADD COLUMN created_at BIGINT NOT NULL DEFAULT 0;
-- The earlier build whose memory snapshot this one shares, if any.
ALTER TABLE builds ADD COLUMN warm_id TEXT NOT NULL DEFAULT '';

-- An attempt that succeeds makes the row of builds with the same id, and outlives it.
CREATE TABLE build_attempts (
    id           TEXT PRIMARY KEY,
    template_id  TEXT NOT NULL REFERENCES templates (id) ON DELETE CASCADE,
    status       TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    updated_at   BIGINT NOT NULL,
    -- JSON: the size, and the tags that it is to get.
    size         TEXT NOT NULL,
    tags         TEXT NOT NULL,
    failed_stage TEXT NOT NULL,
    reason       TEXT NOT NULL
);
CREATE INDEX build_attempts_by_template ON build_attempts (template_id, created_at, id);

CREATE TABLE build_logs (
    attempt_id TEXT NOT NULL REFERENCES build_attempts (id) ON DELETE CASCADE,
    line       INTEGER NOT NULL,
    at         BIGINT NOT NULL,
    level      TEXT NOT NULL,
    stage      TEXT NOT NULL,
    message    TEXT NOT NULL,
    PRIMARY KEY (attempt_id, line)
);
