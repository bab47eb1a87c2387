CREATE TABLE panels (
    panel TEXT PRIMARY KEY,
    clock INTEGER NOT NULL,  -- Counts decisions and rulings.
    epoch INTEGER NOT NULL  -- Random, and drawn again by each erase.
) WITHOUT ROWID;

CREATE TABLE panel_items (
    panel TEXT NOT NULL,
    id TEXT NOT NULL,
    -- reviewing; waiting (for a person), then ruled; automatic, then checked (by a person who was not asked to).
    state TEXT NOT NULL,
    number INTEGER NOT NULL,  -- The clock at the decision; 0 before it.
    changed INTEGER NOT NULL,  -- The clock at the decision or its latest ruling.
    owed INTEGER NOT NULL,  -- Its callback failed, and is to be called again.
    summary BLOB NOT NULL,  -- What strategies learn from. It stands first, so that reading it skips the long columns.
    trail BLOB NOT NULL,
    item BLOB NOT NULL,
    PRIMARY KEY (panel, id)
);
CREATE INDEX panel_items_by_state ON panel_items (panel, state, number);
CREATE INDEX panel_items_by_number ON panel_items (panel, number);
CREATE INDEX panel_items_by_change ON panel_items (panel, changed);

-- The next two are sums over panel_items, changed only in the transaction that changes an item.
CREATE TABLE panel_trust (
    panel TEXT NOT NULL,
    category TEXT NOT NULL,
    reviewer TEXT NOT NULL,
    version TEXT NOT NULL,
    agreed INTEGER NOT NULL,
    ruled INTEGER NOT NULL,
    PRIMARY KEY (panel, category, reviewer, version)
) WITHOUT ROWID;

CREATE TABLE panel_days (
    panel TEXT NOT NULL,
    day TEXT NOT NULL,
    decided INTEGER NOT NULL,
    automatic INTEGER NOT NULL,
    waiting INTEGER NOT NULL,
    overturned INTEGER NOT NULL,
    audited INTEGER NOT NULL,
    audited_wrong INTEGER NOT NULL,
    weight INTEGER NOT NULL,  -- Thousandths of the automatic decisions that the audits stand for.
    weight_wrong INTEGER NOT NULL,
    PRIMARY KEY (panel, day)
) WITHOUT ROWID;
