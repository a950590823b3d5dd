"""What was decided about an attempt, and on what grounds."""

from datetime import datetime
from enum import StrEnum

from attrs import frozen

from remote_slurm.model.attempt import AttemptKey
from remote_slurm.model.job_id import JobId


class Action(StrEnum):
    RESTART = "restart"
    STOP = "stop"


class Status(StrEnum):
    PENDING = "pending"
    CONVERGED = "converged"
    ABANDONED = "abandoned"


@frozen(kw_only=True)
class Evidence:
    """What a job's files showed. Unknown values are None."""

    log: str | None = None
    log_size: int | None = None
    signature: str | None = None
    """`cuda`, `nccl` or `segfault`."""
    quiet_seconds: int | None = None
    """For how long the logs of a running attempt were seen not to grow. Set only for a hang."""
    checkpoint: str | None = None
    """Something that differs from one checkpoint to the next."""
    progressed: bool | None = None
    problem: str | None = None
    """Why a file could not be read."""


@frozen(kw_only=True)
class Advice:
    """The one decision about an attempt. Its times are by the cluster's clock."""

    job_id: JobId
    incarnation: int
    attempt: int
    action: Action
    rule: str
    """What decided, such as `default`, `rules/0` or `job_cap`."""
    reason: str
    status: Status = Status.PENDING
    note: str | None = None
    """What pending advice waits for, or how it ended."""
    decided_at: datetime
    expires_at: datetime | None = None
    """None for a hang, which stays news for as long as it lasts."""
    spends: bool = False
    """Whether carrying it out counts against the caps."""
    restarts_left: int
    """Once this advice is carried out."""
    backoff_seconds: float = 0
    excludes: tuple[str, ...] = ()
    """The nodes that this restart adds to the job's own list."""
    exclusion_list: str | None = None
    """The job's whole list, with them."""
    partitions: tuple[str, ...] = ()
    """Those of the job, or of all its components."""
    evidence: Evidence = Evidence()

    @property
    def key(self) -> AttemptKey:
        return (self.job_id, self.incarnation, self.attempt)

    @property
    def is_for_hang(self) -> bool:
        return self.evidence.quiet_seconds is not None
