CREATE TABLE job_rows (
    job TEXT NOT NULL,
    digest BLOB NOT NULL,  -- Of the request.
    sent INTEGER NOT NULL,  -- The open submission that holds it, or 0.
    failed INTEGER NOT NULL,  -- Its failure has been reported, so the next run starts it afresh.
    tape BLOB NOT NULL,  -- The API's responses, one JSON line each.
    PRIMARY KEY (job, digest)
);
CREATE INDEX job_rows_sent ON job_rows (job, sent) WHERE sent > 0;
CREATE INDEX job_rows_failed ON job_rows (job) WHERE failed = 1;

-- A row is written before its batch is created, and deleted when the results are in.
CREATE TABLE job_submissions (
    job TEXT NOT NULL,
    id INTEGER NOT NULL,  -- Random, and part of each custom_id.
    created INTEGER NOT NULL,
    size INTEGER NOT NULL,
    reserved TEXT NOT NULL,  -- The most that it can cost.
    batch TEXT NOT NULL,  -- The API's id; empty while that is not known.
    PRIMARY KEY (job, id)
) WITHOUT ROWID;

-- The contents of the files that `lobes map` has written, and so may replace.
CREATE TABLE job_outputs (
    job TEXT NOT NULL,
    digest BLOB NOT NULL,
    PRIMARY KEY (job, digest)
) WITHOUT ROWID;
