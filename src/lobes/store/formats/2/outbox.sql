-- The agents and panels that a server with --notify has served, and when it last said so.
CREATE TABLE watched (
    kind TEXT NOT NULL,  -- agent or panel
    name TEXT NOT NULL,
    seen INTEGER NOT NULL,
    clock INTEGER NOT NULL,  -- A panel's items up to this number have been looked at.
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

-- Notifications that have not been delivered. A row names its subject, and holds nothing of it.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    event TEXT NOT NULL,  -- waiting, failed or item
    owner TEXT NOT NULL,  -- The agent or the panel.
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    created INTEGER NOT NULL,
    due INTEGER NOT NULL,
    attempts INTEGER NOT NULL
);
CREATE INDEX outbox_by_due ON outbox (due);
