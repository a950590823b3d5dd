-- Attempts that have started, and when to look for more of their log paths: NULL for never again.
-- `final` is whether the attempt had ended when it was scheduled. `tries` counts failed looks.
CREATE TABLE log_searches (
    job_id TEXT NOT NULL,
    incarnation INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    final INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    due REAL,
    PRIMARY KEY (job_id, incarnation, attempt)
) WITHOUT ROWID;
CREATE INDEX log_searches_due ON log_searches (due) WHERE due IS NOT NULL;
CREATE TRIGGER log_searches_go_with_attempts AFTER DELETE ON attempts BEGIN
    DELETE FROM log_searches
    WHERE (job_id, incarnation, attempt) = (OLD.job_id, OLD.incarnation, OLD.attempt); END;
