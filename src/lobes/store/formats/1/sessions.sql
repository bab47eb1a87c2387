CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    about BLOB NOT NULL  -- JSON: what a list shows, and the model that the session keeps.
);
CREATE UNIQUE INDEX sessions_by_name ON sessions (agent, scope, name);
CREATE INDEX sessions_by_scope ON sessions (agent, scope, updated, id);
CREATE INDEX sessions_by_status ON sessions (agent, status, updated, id);

CREATE TABLE entries (
    session INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    entry BLOB NOT NULL,
    PRIMARY KEY (session, seq)
);
