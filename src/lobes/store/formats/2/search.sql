-- The words by which an operator finds a session.
CREATE TABLE session_terms (
    term TEXT NOT NULL,
    session INTEGER NOT NULL,
    PRIMARY KEY (term, session)
) WITHOUT ROWID;
CREATE INDEX session_terms_by_session ON session_terms (session, term);

-- An agent's sessions that last changed before this time have all their terms.
CREATE TABLE search_progress (
    agent TEXT PRIMARY KEY,
    updated INTEGER NOT NULL
) WITHOUT ROWID;
