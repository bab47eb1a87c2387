-- What a command that has no session knows of the prompt cache: hashes, times and counts, as JSON.
CREATE TABLE cache_notes (
    name TEXT PRIMARY KEY,
    notes BLOB NOT NULL
);
