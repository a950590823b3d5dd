-- Totals that triggers keep, so that the dashboard reads no more rows as the store grows.

-- The attempts that the queue shows, by state.
CREATE TABLE queue_totals (
    state TEXT PRIMARY KEY,
    jobs INTEGER NOT NULL,
    gpus INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO queue_totals SELECT state, count(*), sum(gpus) FROM attempts WHERE in_queue GROUP BY 1;

CREATE TRIGGER queue_totals_update AFTER UPDATE OF in_queue, state, gpus ON attempts
WHEN old.in_queue OR new.in_queue BEGIN
    UPDATE queue_totals SET jobs = jobs - 1, gpus = gpus - old.gpus
    WHERE old.in_queue AND state = old.state;
    INSERT INTO queue_totals SELECT new.state, 1, new.gpus WHERE new.in_queue
    ON CONFLICT DO UPDATE SET jobs = jobs + 1, gpus = gpus + new.gpus;
END;

CREATE TRIGGER queue_totals_delete AFTER DELETE ON attempts WHEN old.in_queue BEGIN
    UPDATE queue_totals SET jobs = jobs - 1, gpus = gpus - old.gpus WHERE state = old.state;
END;

-- `sequence` and `updated_at` are those of the workflow's last change.
CREATE TABLE workflows (
    name TEXT PRIMARY KEY,
    jobs INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    running INTEGER NOT NULL,
    succeeded INTEGER NOT NULL,
    failed INTEGER NOT NULL,
    gpu_seconds_lost REAL NOT NULL,
    sequence INTEGER NOT NULL,
    updated_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX workflows_by_sequence ON workflows (sequence);
INSERT INTO workflows
SELECT workflow, count(DISTINCT job_id || ' ' || incarnation), count(*),
    sum(state = 'pending'), sum(state = 'running'), sum(state = 'succeeded'), sum(state = 'failed'),
    total(gpus * max(0, ended_at - started_at) * (state = 'failed')), max(sequence), max(updated_at)
FROM attempts WHERE workflow IS NOT NULL GROUP BY 1;

-- SQLite has no procedures. A row put into this view counts an attempt in (sign 1) or out (-1).
CREATE VIEW tally (
    sign, job_id, incarnation, attempt, workflow, state, gpu_seconds, sequence, updated_at
) AS SELECT 0, 0, 0, 0, 0, 0, 0, 0, 0 WHERE 0;

CREATE TRIGGER tally_insert INSTEAD OF INSERT ON tally WHEN new.workflow IS NOT NULL BEGIN
    INSERT INTO workflows VALUES (
        new.workflow,
        new.sign * NOT EXISTS (
            SELECT 1 FROM attempts
            WHERE job_id = new.job_id AND incarnation = new.incarnation
            AND attempt != new.attempt AND +workflow = new.workflow
        ),
        new.sign,
        new.sign * (new.state = 'pending'),
        new.sign * (new.state = 'running'),
        new.sign * (new.state = 'succeeded'),
        new.sign * (new.state = 'failed'),
        new.sign * (new.state = 'failed') * ifnull(max(0, new.gpu_seconds), 0),
        new.sequence,
        new.updated_at
    ) ON CONFLICT DO UPDATE SET
        jobs = jobs + excluded.jobs,
        attempts = attempts + excluded.attempts,
        pending = pending + excluded.pending,
        running = running + excluded.running,
        succeeded = succeeded + excluded.succeeded,
        failed = failed + excluded.failed,
        gpu_seconds_lost = gpu_seconds_lost + excluded.gpu_seconds_lost,
        sequence = max(sequence, excluded.sequence),
        updated_at = max(updated_at, excluded.updated_at);
    DELETE FROM workflows WHERE name = new.workflow AND attempts = 0;
END;

CREATE TRIGGER workflows_insert AFTER INSERT ON attempts BEGIN
    INSERT INTO tally VALUES (
        1, new.job_id, new.incarnation, new.attempt, new.workflow, new.state,
        new.gpus * (new.ended_at - new.started_at), new.sequence, new.updated_at
    );
END;

CREATE TRIGGER workflows_update AFTER UPDATE OF sequence ON attempts BEGIN
    INSERT INTO tally VALUES (
        1, new.job_id, new.incarnation, new.attempt, new.workflow, new.state,
        new.gpus * (new.ended_at - new.started_at), new.sequence, new.updated_at
    ), (
        -1, old.job_id, old.incarnation, old.attempt, old.workflow, old.state,
        old.gpus * (old.ended_at - old.started_at), 0, 0
    );
END;

CREATE TRIGGER workflows_delete AFTER DELETE ON attempts BEGIN
    INSERT INTO tally VALUES (
        -1, old.job_id, old.incarnation, old.attempt, old.workflow, old.state,
        old.gpus * (old.ended_at - old.started_at), 0, 0
    );
END;

-- `reports.blocked` must repeat this condition word for word, or SQLite will not use the index.
CREATE INDEX attempts_blocked ON attempts (job_id) WHERE in_queue AND (
    json_extract(data, '$.blocked') IN ('admin_hold', 'launch_failure', 'dependency')
    OR state IN ('pending', 'running') AND json_extract(data, '$.policy_error') IS NOT NULL
);

-- Listings go by rowid, which is the order within each of these.
CREATE INDEX attempts_by_state ON attempts (state);
CREATE INDEX attempts_by_user ON attempts (user);
CREATE INDEX attempts_of_workflow ON attempts (workflow) WHERE workflow IS NOT NULL;

-- Without `state` in it, SQLite would prefer `attempts_by_state` for the latest failures.
DROP INDEX attempts_failed;
CREATE INDEX attempts_failed ON attempts (state, ended_at) WHERE state = 'failed';
