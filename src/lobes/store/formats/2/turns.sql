-- Where each turn begins in its session's log, so that one can be read without the rest.
CREATE TABLE turns (
    session INTEGER NOT NULL,
    number INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    idempotency_key TEXT NOT NULL,  -- Empty if the message had none.
    PRIMARY KEY (session, number)
) WITHOUT ROWID;
CREATE INDEX turns_by_key ON turns (session, idempotency_key) WHERE idempotency_key != '';
