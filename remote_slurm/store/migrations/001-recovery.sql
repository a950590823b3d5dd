-- `data` is the whole advice as JSON. `decided_at` is in seconds since 1970.
CREATE TABLE advice (
    job_id TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    base INTEGER NOT NULL,
    action TEXT NOT NULL,
    status TEXT NOT NULL,
    decided_at REAL NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (job_id, incarnation, attempt)
);
CREATE INDEX advice_by_base ON advice (base);
CREATE INDEX advice_pending ON advice (decided_at) WHERE status = 'pending';

-- What recovery keeps about an attempt besides its advice: `data` is JSON, of the class that
-- `kind` names. `due` is when it next needs attention, by the cluster's clock, or NULL.
CREATE TABLE recovery_records (
    job_id TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    kind TEXT NOT NULL,
    due REAL,
    data TEXT NOT NULL,
    PRIMARY KEY (job_id, incarnation, attempt, kind)
);
CREATE INDEX recovery_records_due ON recovery_records (kind, due) WHERE due IS NOT NULL;

-- What `cancel` was asked to end. `recorded_at` is by this host's clock.
CREATE TABLE stops (job_id TEXT PRIMARY KEY, base INTEGER NOT NULL, recorded_at REAL NOT NULL);
CREATE INDEX stops_by_base ON stops (base);

CREATE INDEX attempts_failed ON attempts (ended_at) WHERE state = 'failed';

CREATE TRIGGER forget_advice AFTER DELETE ON attempts BEGIN
    DELETE FROM advice
    WHERE (job_id, incarnation, attempt) = (old.job_id, old.incarnation, old.attempt); END;
CREATE TRIGGER forget_recovery_records AFTER DELETE ON attempts BEGIN
    DELETE FROM recovery_records
    WHERE (job_id, incarnation, attempt) = (old.job_id, old.incarnation, old.attempt); END;
