CREATE TABLE lobes_format (version INTEGER NOT NULL);
INSERT INTO lobes_format VALUES (0);
