-- +goose Up
CREATE TABLE secrets (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    name       TEXT NOT NULL,
    -- What a placeholder calls it: the name, or a random text.
    reference  TEXT NOT NULL,
    version    BIGINT NOT NULL,
    -- The current value, encrypted. Earlier ones are not kept.
    sealed     TEXT NOT NULL,
    hosts      TEXT NOT NULL,
    metadata   TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    UNIQUE (project, name),
    UNIQUE (project, reference)
);
