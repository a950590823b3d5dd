-- How far each destination has got. `problem` is why its latest delivery failed, if it did.
CREATE TABLE cursors (
    destination TEXT PRIMARY KEY,
    sequence INTEGER NOT NULL DEFAULT 0,
    problem TEXT
) WITHOUT ROWID;
