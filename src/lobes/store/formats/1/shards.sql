-- Both tables hold rows only while a run of the job is with the workers.
CREATE TABLE job_shards (
    job TEXT NOT NULL,
    shard INTEGER NOT NULL,
    run TEXT NOT NULL,  -- Random, so that a late retry from an earlier run finds nothing.
    spent TEXT NOT NULL,  -- In this run, under a budget.
    reserved TEXT NOT NULL,  -- The most that its requests in flight can cost.
    failure BLOB NOT NULL,  -- What stopped it, or empty.
    plan BLOB NOT NULL,
    PRIMARY KEY (job, shard)
);

CREATE TABLE job_prompts (
    job TEXT NOT NULL,
    shard INTEGER NOT NULL,
    digest BLOB NOT NULL,
    content BLOB NOT NULL,
    PRIMARY KEY (job, shard, digest)
);
