-- 1 for charges of work that ran inside this account's, and that has rows of its own. Reports leave those out.
ALTER TABLE spend ADD COLUMN nested INTEGER NOT NULL DEFAULT 0;
