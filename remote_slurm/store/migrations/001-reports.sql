-- These let the dashboard count and sum without reading the attempts themselves.
CREATE INDEX attempts_by_end ON attempts (ended_at, state, cause, gpus, started_at)
    WHERE ended_at IS NOT NULL;
CREATE INDEX attempts_by_workflow ON attempts (workflow, sequence) WHERE workflow IS NOT NULL;
CREATE INDEX advice_by_outcome ON advice (action, status, decided_at);
CREATE INDEX events_audit ON events (sequence) WHERE type NOT GLOB 'attempt.*';
