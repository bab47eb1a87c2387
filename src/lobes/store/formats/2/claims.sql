-- When the holder started, which tells apart processes that had the same pid.
ALTER TABLE claims ADD COLUMN started INTEGER NOT NULL DEFAULT 0;
