CREATE TABLE retries (
    name TEXT PRIMARY KEY,  -- A digest of the address and the idempotency key.
    body TEXT NOT NULL,  -- A digest too.
    state TEXT NOT NULL  -- How things stood when the request first came.
);
