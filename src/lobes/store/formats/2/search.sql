-- The words by which an operator finds a session.
CREATE TABLE session_terms (
    term TEXT NOT NULL,
    session INTEGER NOT NULL,
    PRIMARY KEY (term, session)
) WITHOUT ROWID;
CREATE INDEX session_terms_by_session ON session_terms (session);
