-- A chat that is regenerated or edited goes on in a fork of its session, which takes over from `first_turn`.
CREATE TABLE branches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    chat TEXT NOT NULL,
    session TEXT NOT NULL,
    first_turn INTEGER NOT NULL
);
CREATE INDEX branches_by_chat ON branches (agent, scope, chat, id);
