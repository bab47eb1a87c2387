-- A row is the sum of one account's charges for one model on one day. An empty name means none, or erased.
CREATE TABLE spend (
    job TEXT NOT NULL,
    panel TEXT NOT NULL,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    figures BLOB NOT NULL  -- Counts and exact decimals, in the order of `spend.figures`.
);
CREATE INDEX spend_by_account ON spend (job, panel, agent, scope, session, turn);
