-- The agents that have used their memory of a scope as children of `agent`. Erasing its scope erases theirs.
CREATE TABLE child_memories (
    agent TEXT NOT NULL,
    scope TEXT NOT NULL,
    child TEXT NOT NULL,
    PRIMARY KEY (agent, scope, child)
);
