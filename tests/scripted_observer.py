"""An Observer whose answers a test sets by hand. It does not imitate Slurm."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import trio
from attrs import fields_dict

from remote_slurm.model.attempt import Attempt, State
from remote_slurm.model.errors import Unavailable
from remote_slurm.model.job_id import JobId, matcher
from remote_slurm.model.records import Accounted, Census, JobDetail, Site

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


def job(id, state, **more):
    state = State(state)
    times = {
        "submitted_at": EPOCH,
        "started_at": None if state is State.PENDING else EPOCH,
        "ended_at": EPOCH if state.is_final else None,
    }
    fields = {"attempt": 0, "user": "alice", "slurm_state": state.upper(), **times, **more}
    return Attempt(cluster="lab", job_id=JobId(id), name="train", state=state, **fields)


def detail(attempt, stdout):
    known = {"attempt": attempt, "raw_id": attempt.job_id.base, "batch": True, "work_dir": "/"}
    return JobDetail(**dict.fromkeys(fields_dict(JobDetail)) | known | {"stdout": str(stdout)})


class ScriptedObserver:
    """`queue` and `accounting` are lists of attempts, or None while they are down."""

    def __init__(self, queue=(), accounting=(), **site):
        self.queue, self.accounting = queue, accounting
        self.detailed = []
        self.calls = Counter()
        self._site = Site(**{"version": "23.02.7", "min_job_age": 300} | site)
        self._began = trio.current_time()

    def _answer(self, source, records, ids):
        self.calls[source] += 1
        if records is None:
            raise Unavailable(f"{source} is down")
        wanted = matcher(ids)
        return [record for record in records if wanted(record.job_id)]

    async def site(self, *, afresh=False):
        return self._site

    async def census(self, *, ids=(), user=None):
        now = EPOCH + timedelta(seconds=trio.current_time() - self._began)
        return Census(at=now, jobs={j.job_id: j for j in self._answer("queue", self.queue, ids)})

    async def details(self, ids):
        return self._answer("detail", self.detailed, ids)

    async def accounted(self, ids):
        attempts = self._answer("accounting", self.accounting, ids)
        return [Accounted(attempt=attempt, numbered=True) for attempt in attempts]
