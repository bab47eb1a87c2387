-- What a shard's requests in flight count for if its worker dies.
ALTER TABLE job_shards ADD COLUMN if_lost TEXT NOT NULL DEFAULT '0';
UPDATE job_shards SET if_lost = reserved;
