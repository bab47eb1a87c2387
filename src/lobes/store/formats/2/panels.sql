-- The words by which a person finds a decision. They cover the changes up to the clock in panels.indexed.
CREATE TABLE panel_terms (
    panel TEXT NOT NULL,
    term TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (panel, term, number)
) WITHOUT ROWID;
ALTER TABLE panels ADD COLUMN indexed INTEGER NOT NULL DEFAULT 0;

-- owed = 2: its callback has not yet returned, and any process may call it. With 1, only a repeat of the call does.
CREATE INDEX panel_items_owed ON panel_items (panel, number) WHERE owed = 2;

-- The file that a panel is named after.
CREATE TABLE panel_files (
    panel TEXT PRIMARY KEY,
    path TEXT NOT NULL,
    digest TEXT NOT NULL
) WITHOUT ROWID;
