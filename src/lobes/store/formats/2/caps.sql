-- For a turn that a customer began: the dollars that its scope may have spent.
CREATE TABLE caps (
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    dollars TEXT NOT NULL,
    spent TEXT NOT NULL,  -- By this turn, when it last reserved.
    held TEXT NOT NULL,  -- The worst case of its requests in flight, or empty. It lapses with the session's claim.
    PRIMARY KEY (agent, scope, session, turn)
) WITHOUT ROWID;
