-- +goose Up
ALTER TABLE build_attempts ADD COLUMN runtime TEXT NOT NULL DEFAULT '';
UPDATE build_attempts SET runtime = 'gvisor' WHERE status = 'ready';
