CREATE TABLE facts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    author TEXT NOT NULL,
    created INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX facts_by_author ON facts (agent, scope, author, id);

CREATE TABLE fact_terms (
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    term TEXT NOT NULL,
    fact INTEGER NOT NULL,
    PRIMARY KEY (agent, scope, term, fact)
) WITHOUT ROWID;

-- The sessions whose logs hold a fact.
CREATE TABLE fact_sightings (
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    fact INTEGER NOT NULL,
    session TEXT NOT NULL,
    PRIMARY KEY (agent, scope, fact, session)
) WITHOUT ROWID;
