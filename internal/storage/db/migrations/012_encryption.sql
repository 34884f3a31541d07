-- +goose Up
-- These find the values that have yet to be encrypted, and are empty once all are.
CREATE INDEX sandboxes_plain ON sandboxes (id) WHERE substr(record, 1, 7) <> 'sealed:';
CREATE INDEX builds_plain ON builds (id) WHERE substr(blueprint, 1, 7) <> 'sealed:';
CREATE INDEX tasks_plain ON tasks (id) WHERE substr(record, 1, 7) <> 'sealed:';
CREATE INDEX tasks_plain_hash ON tasks (id) WHERE substr(request_hash, 1, 7) <> 'sealed:';
CREATE INDEX task_inputs_plain ON task_inputs (task_id) WHERE substr(input, 1, 7) <> 'sealed:';
CREATE INDEX task_sessions_plain ON task_sessions (project, owner, name) WHERE substr(place, 1, 7) <> 'sealed:';
CREATE INDEX idempotency_keys_plain ON idempotency_keys (project, name) WHERE substr(request_hash, 1, 7) <> 'sealed:';

-- It has a row while SQLite's free space may hold plain values, also those of deleted records.
CREATE TABLE vacuum_due (
    due BOOLEAN PRIMARY KEY
);
INSERT INTO vacuum_due (due) VALUES (TRUE);
