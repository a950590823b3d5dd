CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- `data` is the whole attempt as JSON. The columns before it are there to be searched, and their
-- times are seconds since 1970.
CREATE TABLE attempts (
    job_id TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    base INTEGER NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    workflow TEXT,
    partition TEXT,
    state TEXT NOT NULL,
    cause TEXT,
    started_at REAL,
    ended_at REAL,
    gpus INTEGER NOT NULL,
    -- The last event about this attempt.
    sequence INTEGER NOT NULL,
    updated_at REAL NOT NULL,
    -- Whether this is the attempt that the queue showed for its job at the last census.
    in_queue INTEGER NOT NULL DEFAULT 0,
    -- When to ask the queue's JSON, and accounting, for what is missing. NULL if nothing is.
    detail_due REAL,
    accounting_due REAL,
    data TEXT NOT NULL,
    PRIMARY KEY (job_id, incarnation, attempt)
);
CREATE INDEX attempts_by_base ON attempts (base);
CREATE INDEX attempts_by_sequence ON attempts (sequence);
CREATE INDEX attempts_in_queue ON attempts (job_id) WHERE in_queue;
CREATE INDEX attempts_owed_detail ON attempts (detail_due) WHERE detail_due IS NOT NULL;
CREATE INDEX attempts_owed_accounting ON attempts (accounting_due) WHERE accounting_due IS NOT NULL;

-- The outbox. An event about an attempt repeats the columns that it can be filtered by.
CREATE TABLE events (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    time REAL NOT NULL,
    type TEXT NOT NULL,
    job_id TEXT,
    incarnation INTEGER,
    attempt INTEGER,
    base INTEGER,
    user TEXT,
    workflow TEXT,
    partition TEXT,
    state TEXT,
    data TEXT NOT NULL
);
CREATE INDEX events_by_base ON events (base);

CREATE TABLE set_aside (job_id TEXT PRIMARY KEY, source TEXT NOT NULL, problem TEXT NOT NULL);

-- Times, by the cluster's clock, in which jobs may have come and gone unseen. Accounting is read
-- for each twice, since it can lag: `pass` is 1 or 2, and `due` is by this host's clock.
CREATE TABLE gaps (
    id INTEGER PRIMARY KEY,
    pass INTEGER NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    due REAL NOT NULL
);
