-- Random keys: one signs tokens, and one signs notifications.
CREATE TABLE signing_keys (
    name TEXT PRIMARY KEY,
    secret TEXT NOT NULL
) WITHOUT ROWID;

-- A row ends the tokens of its subject that were made before it. The subject is a digest, and so names nobody.
CREATE TABLE revocations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL
);
CREATE INDEX revocations_by_subject ON revocations (subject, id);
