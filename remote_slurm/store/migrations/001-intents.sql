-- One row for each submission. `token` is the random part of the mark in the job's comment.
CREATE TABLE intents (
    token TEXT PRIMARY KEY,
    key TEXT NOT NULL,
    digest TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('open', 'chosen', 'done', 'refused')),
    job_id TEXT,
    -- How many jobs may carry the mark, not counting twins that have been dealt with.
    sends INTEGER NOT NULL,
    created_at REAL NOT NULL,
    sent_at REAL NOT NULL
) WITHOUT ROWID;
CREATE UNIQUE INDEX intents_by_key ON intents (key) WHERE state != 'refused';
CREATE INDEX intents_unsettled ON intents (created_at) WHERE state != 'done' OR sends > 1;
