ALTER TABLE retries ADD COLUMN created INTEGER NOT NULL DEFAULT 0;
CREATE INDEX retries_by_age ON retries (created);
