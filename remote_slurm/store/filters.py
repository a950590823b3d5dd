"""Narrows a listing of attempts or events."""

from datetime import datetime

from attrs import frozen

from remote_slurm.model.attempt import Attempt, State
from remote_slurm.model.job_id import JobId


@frozen(kw_only=True)
class Filter:
    job: JobId | None = None
    user: str | None = None
    state: State | None = None
    workflow: str | None = None
    partition: str | None = None
    since: datetime | None = None

    def where(self, since: str) -> tuple[str, list[object]]:
        """An SQL condition and its parameters. `since` is the table's condition on time."""
        job = self.job
        conditions = {
            "base = ?": job and job.base,
            "job_id = ?": None if job is None or job.isdigit() else job,
            "user = ?": self.user,
            "state = ?": self.state,
            "workflow = ?": self.workflow,
            # A pending job can wait in several partitions.
            "instr(',' || partition || ',', ',' || ? || ',')": self.partition,
            since: self.since and self.since.timestamp(),
        }
        given = {sql: value for sql, value in conditions.items() if value is not None}
        return " AND ".join(given) or "1", list(given.values())

    def admits(self, attempt: Attempt) -> bool:
        """The same test as `where`, for an attempt that is not in a store."""
        return (
            (self.job is None or self.job.overlaps(attempt.job_id))
            and self.user in (None, attempt.user)
            and self.state in (None, attempt.state)
            and self.workflow in (None, attempt.workflow)
            and self.partition in (None, *(attempt.partition or "").split(","))
            and not (self.since and attempt.ended_at and attempt.ended_at < self.since)
        )
