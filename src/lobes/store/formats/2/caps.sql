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
CREATE INDEX caps_held ON caps (agent, scope, held, spent) WHERE held != '';

-- 1 once the row is counted in scope_totals.
ALTER TABLE spend ADD COLUMN in_scope_total INTEGER NOT NULL DEFAULT 0;
CREATE INDEX spend_outside_scope_total ON spend (agent, scope) WHERE in_scope_total = 0 AND scope != '';

-- Only the sum of a scope's rows has a meaning.
CREATE TABLE scope_totals (
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    figures BLOB NOT NULL
);
CREATE INDEX scope_totals_by_scope ON scope_totals (agent, scope);
