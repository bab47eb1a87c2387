CREATE TABLE claims (
    name TEXT PRIMARY KEY,
    token INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    machine TEXT NOT NULL,  -- Where `pid` has its meaning; empty if that is not known.
    pid INTEGER NOT NULL
) WITHOUT ROWID;
