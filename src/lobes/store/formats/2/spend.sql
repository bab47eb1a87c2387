-- 1 for charges of work that ran inside this account's, and that has rows of its own. Reports leave those out.
ALTER TABLE spend ADD COLUMN nested INTEGER NOT NULL DEFAULT 0;

-- 1 once the row is counted in spend_totals.
ALTER TABLE spend ADD COLUMN totalled INTEGER NOT NULL DEFAULT 0;
CREATE INDEX spend_untotalled ON spend (day) WHERE totalled = 0 AND nested = 0;

-- Several rows may have the same names, and only their sum has a meaning.
CREATE TABLE spend_totals (
    job TEXT NOT NULL,
    panel TEXT NOT NULL,
    agent TEXT NOT NULL,
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    figures BLOB NOT NULL
);
CREATE INDEX spend_totals_by_names ON spend_totals (job, panel, agent, day, model);
