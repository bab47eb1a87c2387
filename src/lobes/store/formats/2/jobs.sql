-- The jobs that the command has run.
CREATE TABLE job_commands (
    job TEXT NOT NULL,
    started INTEGER NOT NULL,  -- Its latest run.
    input_rows INTEGER NOT NULL,
    finished INTEGER NOT NULL,  -- 1 if that run went through all the rows.
    written INTEGER NOT NULL,  -- The answers in its latest output, or -1 if that is not known.
    command BLOB NOT NULL,  -- JSON that says how to read the input and ask its rows, or empty.
    PRIMARY KEY (job)
);

-- Jobs that are listed under the same question copy each other's answers.
CREATE TABLE job_sharing (
    question TEXT NOT NULL,
    job TEXT NOT NULL,
    PRIMARY KEY (question, job)
) WITHOUT ROWID;
