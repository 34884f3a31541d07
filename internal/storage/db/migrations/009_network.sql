-- +goose Up
-- Equal decisions of the gateway share a row.
CREATE TABLE network_decisions (
    sandbox_id TEXT NOT NULL,
    allowed    BOOLEAN NOT NULL,
    protocol   TEXT NOT NULL,
    host       TEXT NOT NULL,
    address    TEXT NOT NULL,
    reason     TEXT NOT NULL,
    project    TEXT NOT NULL,
    count      BIGINT NOT NULL,
    first_at   BIGINT NOT NULL,
    last_at    BIGINT NOT NULL,
    PRIMARY KEY (sandbox_id, allowed, protocol, host, address, reason)
);
CREATE INDEX network_decisions_by_age ON network_decisions (sandbox_id, allowed, last_at);
