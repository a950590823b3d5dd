"""Cancel, signal, hold, release and requeue: look, send what is needed, and look again."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby

import trio
from attrs import evolve, frozen

from remote_slurm.cluster import survey
from remote_slurm.cluster.connection import Connection
from remote_slurm.cluster.controls import Complaint, Complaints, Recipients, controls_for
from remote_slurm.cluster.observer import Observer
from remote_slurm.model.attempt import Attempt, Block, Cause, State
from remote_slurm.model.errors import (
    NeverRan,
    OutcomeUnknown,
    Refused,
    RemoteSlurmError,
    UnreadableReply,
    UsageError,
)
from remote_slurm.model.job_id import JobId
from remote_slurm.operations import lookup
from remote_slurm.operations.lookup import Found, Targets
from remote_slurm.operations.submit_sweep import unchosen_keys
from remote_slurm.store import intents, stops
from remote_slurm.store.database import Store

_SIGNALS = dict(HUP=1, INT=2, QUIT=3, ABRT=6, KILL=9, USR1=10, USR2=12, PIPE=13, ALRM=14, TERM=15)  # noqa: C408
_SIGNALS |= dict(CHLD=17, CONT=18, STOP=19, TSTP=20, TTIN=21, TTOU=22, URG=23, XCPU=24)  # noqa: C408
_PAUSES = (0, 0.5, 1, 2)
"""Seconds before each look at whether a change took effect."""
_ALIVE = (State.RUNNING, State.SUSPENDED)


@frozen(kw_only=True)
class Outcome:
    """What became of one id that the caller gave."""

    job_id: JobId
    attempts: Sequence[Attempt]
    """As last seen."""
    sent: Sequence[JobId] = ()
    """Empty if there was nothing to do, or nothing that we were willing to do."""
    error: RemoteSlurmError | None = None


Verdict = Callable[[Outcome, Sequence[Attempt]], bool | Refused]
"""From the jobs as they are now: whether the change has been made, or why it never will be."""


def failure(outcomes: Iterable[Outcome]) -> RemoteSlurmError | None:
    """One error that names each job that went wrong, of the kind that calls for most care."""
    errors = [outcome.error for outcome in outcomes if outcome.error]
    if len(errors) < 2:
        return next(iter(errors), None)
    return _reworded(max(errors, key=lambda e: e.exit_status), "\n".join(map(str, errors)))


async def cancel(connection: Connection, store: Store, targets: Targets) -> list[Outcome]:
    """A job that has already ended is no error, and recovery leaves it alone from now on."""
    found = await _look(connection.observer, targets)
    plans = []
    with store.transaction():
        for id, jobs in found.items():
            if jobs:
                stops.record(store, id)
            # Even a job that has ended is sent, in case its requeue is on the way.
            sent = [_sendable(job.job_id, id) for job in jobs] if id.is_range else [id]
            plans.append(Outcome(job_id=id, attempts=jobs, sent=sent) if jobs else _absent(id))
    outcomes = await _carry_out(
        connection.observer,
        plans,
        controls_for(connection).cancel,
        lambda _, jobs: all(job.state.is_final for job in jobs),
        "cancelled",
    )
    # Last, so that trouble with accounting keeps no job from being cancelled.
    left: Found = {}
    with suppress(NeverRan, OutcomeUnknown, UnreadableReply):
        missing = {id: targets[id] for id in found if not found[id]}
        left = await lookup.remembered(connection.observer, missing)
    return [
        Outcome(job_id=outcome.job_id, attempts=past)
        if (past := left.get(outcome.job_id))
        else outcome
        for outcome in outcomes
    ]


def signal_number(signal: str | int) -> int:
    """As Linux numbers it, on the nodes."""
    name = str(signal).upper().removeprefix("SIG")
    if re.fullmatch("[0-9]{1,2}", name) and 0 < int(name) <= 64:
        return int(name)
    if name not in _SIGNALS:
        raise UsageError(f"{signal!r:.40} is not a number up to 64 or one of {', '.join(_SIGNALS)}")
    return _SIGNALS[name]


async def signal(
    connection: Connection, targets: Targets, signal: str | int, to: Recipients
) -> list[Outcome]:
    """The queue does not show whether a signal arrived, so Slurm's answer is all that we have."""
    number = signal_number(signal)
    found = await _look(connection.observer, targets)
    # For a job that is not running, scancel tries again and again for a minute and a half.
    plans = [
        _plan(id, jobs, [job for job in jobs if job.state in _ALIVE and not job.is_ending], "runs")
        for id, jobs in found.items()
    ]
    ids = _sent(plans)
    complaints = await controls_for(connection).signal(ids, str(number), to) if ids else {}
    return [
        _failed(plan, complaint, "signalled") if (complaint := _worst(plan, complaints)) else plan
        for plan in plans
    ]


async def hold(connection: Connection, store: Store, targets: Targets) -> list[Outcome]:
    """Only what is pending: Slurm would hold a running job at its next requeue, unnoticed."""
    plans = []
    for id, jobs in (await _look(connection.observer, targets)).items():
        pending = [job for job in jobs if job.state is State.PENDING]
        if pending:
            intents.yield_hold(store, id)
        free = [job for job in pending if not _is_held(job)]
        done = Outcome(job_id=id, attempts=jobs)
        plans.append(done if pending and not free else _plan(id, jobs, free, "is pending"))

    def verdict(plan: Outcome, jobs: Sequence[Attempt]) -> bool | Refused:
        pending = [job for job in jobs if job.state is State.PENDING]
        if jobs and not pending:
            return Refused(f"it was {jobs[0].state} by the time the hold arrived")
        return bool(pending) and all(map(_is_held, pending))

    send = controls_for(connection).hold
    return await _carry_out(connection.observer, plans, send, verdict, "held")


async def release(connection: Connection, store: Store, targets: Targets) -> list[Outcome]:
    plans = []
    for id, jobs in (await _look(connection.observer, targets)).items():
        held = [job for job in jobs if _is_held(job)]
        if key := next(iter(unchosen_keys(store, held).values()), None):
            twin = Refused(f"its submission could run twice. Finish that with submit --key {key}")
            plans.append(_failed(Outcome(job_id=id, attempts=jobs), twin, "released"))
        elif held or all(job.state.is_final for job in jobs):
            plans.append(_plan(id, jobs, held, "is held"))
        else:
            plans.append(Outcome(job_id=id, attempts=jobs))
    return await _carry_out(
        connection.observer,
        plans,
        controls_for(connection).release,
        lambda _, jobs: bool(jobs) and not any(map(_is_held, jobs)),
        "released",
    )


async def requeue(
    connection: Connection, targets: Targets, attempt: int | None = None
) -> list[Outcome]:
    """With `attempt`, or a target's earlier record, a repeat of the call changes nothing."""
    plans = []
    before: dict[JobId, Attempt] = {}
    for id, jobs in (await _look(connection.observer, targets)).items():
        earlier = targets[id]
        meant = earlier.attempt if earlier and attempt is None else attempt
        if meant is not None and jobs and all(job.attempt > meant for job in jobs):
            plans.append(Outcome(job_id=id, attempts=jobs))
            continue
        chosen = [job for job in jobs if _may_requeue(job) and meant in (None, job.attempt)]
        # The first component stands for a whole heterogeneous job.
        chosen = [job for job in chosen if not job.job_id.component or job.job_id == id]
        before |= {job.job_id: job for job in chosen}
        if chosen or not jobs:
            plans.append(_plan(id, jobs, chosen, ""))
        else:
            plans.append(_failed(Outcome(job_id=id, attempts=jobs), _why_not(jobs[0]), "requeued"))

    async def send(ids: Sequence[JobId]) -> Complaints:
        return await controls_for(connection).requeue([before[id] for id in ids])

    def verdict(plan: Outcome, jobs: Sequence[Attempt]) -> bool | Refused:
        now = {job.job_id: job for job in jobs}
        behind = [id for id in plan.sent if id not in now or now[id].attempt <= before[id].attempt]
        for id in behind:
            if id in now and now[id].state.is_final and not before[id].state.is_final:
                return Refused(f"{id} had just ended as {now[id].state}")
        return not behind

    outcomes = await _carry_out(connection.observer, plans, send, verdict, "requeued")
    return [_with_safe_repeat(outcome, before) for outcome in outcomes]


def _may_requeue(job: Attempt) -> bool:
    ran_or_runs = job.state in (*_ALIVE, State.SUCCEEDED, State.FAILED)
    return ran_or_runs and not job.is_ending and job.cause is not Cause.REJECTED


def _why_not(job: Attempt) -> Refused:
    if job.state is State.CANCELLED:
        return Refused("it was cancelled. Submit it again if it should run")
    if job.cause is Cause.REJECTED:
        return Refused("Slurm refused it at submission")
    return Refused(f"its attempt {job.attempt} is {job.state}")


def _with_safe_repeat(outcome: Outcome, before: dict[JobId, Attempt]) -> Outcome:
    if not isinstance(outcome.error, OutcomeUnknown):
        return outcome
    groups: dict[int, list[str]] = {}
    for id in outcome.sent:
        groups.setdefault(before[id].attempt, []).append(id)
    commands = "".join(
        f"\n  remote-slurm requeue --attempt {n} {' '.join(ids)}" for n, ids in groups.items()
    )
    advice = f"{outcome.error}\nThis finishes it, and never requeues twice:{commands}"
    return evolve(outcome, error=OutcomeUnknown(advice))


def _is_held(job: Attempt) -> bool:
    return job.blocked not in (None, Block.DEPENDENCY)


async def _look(observer: Observer, targets: Targets) -> Found:
    try:
        return await _queued(observer, targets)
    except OutcomeUnknown as error:
        raise NeverRan(f"the queue could not be read, so nothing was changed: {error}") from error


async def _queued(observer: Observer, targets: Targets) -> Found:
    if not targets:
        return {}
    jobs = await survey.present(observer, targets.keys())
    # squeue's text folds held and free tasks into one range. The JSON keeps them apart.
    if ranges := [id for id in jobs if id.is_range]:
        details = survey.whole(await observer.details(ranges))
        jobs = {id: job for id, job in jobs.items() if not id.is_range}
        jobs |= {detail.job_id: detail.attempt for detail in details}
    return lookup.sort_out(targets, jobs)


def _sendable(id: JobId, asked: JobId) -> JobId:
    """The part of a record that was asked for. scontrol knows no limit or step in a range."""
    if not id.is_range:
        return id
    tasks = sorted(lookup.tasks_of(id, asked))
    runs = [
        [task for _, task in run] for _, run in groupby(enumerate(tasks), lambda p: p[1] - p[0])
    ]
    spans = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return JobId(f"{id.base}_[{spans}]" if tasks[1:] else f"{id.base}_{spans}")


def _absent(id: JobId) -> Outcome:
    problem = f"job {id} is not in the queue, or another job has its id now. Nothing was sent."
    if id.isdigit():
        problem += " Name a task or a component as in 4700_4 or 4711+1, not by its own number."
    return Outcome(job_id=id, attempts=(), error=Refused(problem))


def _plan(id: JobId, jobs: Sequence[Attempt], chosen: Sequence[Attempt], needed: str) -> Outcome:
    if not jobs:
        return _absent(id)
    if not chosen:
        states = " or ".join(dict.fromkeys(job.state for job in jobs))
        problem = f"job {id} is {states}, and this is only for a job that {needed}."
        return Outcome(job_id=id, attempts=jobs, error=Refused(problem))
    return Outcome(job_id=id, attempts=jobs, sent=[_sendable(job.job_id, id) for job in chosen])


def _sent(plans: Iterable[Outcome]) -> list[JobId]:
    return list(dict.fromkeys(id for plan in plans for id in plan.sent))


def _worst(plan: Outcome, complaints: Complaints) -> Complaint | None:
    own = (complaints[id] for id in plan.sent if id in complaints)
    return max(own, key=lambda error: error.exit_status, default=None)


def _reworded(error: RemoteSlurmError, message: str) -> RemoteSlurmError:
    if isinstance(error, Refused):
        return Refused(message, retry_later=error.retry_later)
    return OutcomeUnknown(message) if isinstance(error, OutcomeUnknown) else NeverRan(message)


def _failed(plan: Outcome, error: Complaint, done: str) -> Outcome:
    what = "may or may not be" if isinstance(error, OutcomeUnknown) else "was not"
    whole = "" if len(plan.sent) < 2 else " in all its parts"
    return evolve(plan, error=_reworded(error, f"job {plan.job_id} {what} {done}{whole}: {error}"))


async def _carry_out(
    observer: Observer,
    plans: Sequence[Outcome],
    send: Callable[[Sequence[JobId]], Awaitable[Complaints]],
    verdict: Verdict,
    done: str,
) -> list[Outcome]:
    """What the queue shows afterwards outweighs both an exit status and a lost reply."""
    outcomes = {plan.job_id: plan for plan in plans}
    open_plans = [plan for plan in plans if plan.sent]
    complaints = await send(_sent(open_plans)) if open_plans else {}
    for pause in _PAUSES:
        if not open_plans:
            break
        await trio.sleep(pause)
        try:
            now = await _queued(observer, dict.fromkeys(_sent(open_plans)))
        except (NeverRan, OutcomeUnknown, UnreadableReply) as error:
            unseen = OutcomeUnknown(f"Slurm took the request, but then did not answer: {error}")
            for plan in open_plans:
                outcomes[plan.job_id] = _failed(plan, _worst(plan, complaints) or unseen, done)
            break
        for plan in list(open_plans):
            jobs = lookup.flattened(now[id] for id in plan.sent)
            outcome = _judged(plan, jobs, verdict(plan, jobs), _worst(plan, complaints), done)
            outcomes[plan.job_id] = outcome
        open_plans = [p for p in open_plans if isinstance(outcomes[p.job_id].error, OutcomeUnknown)]
    return list(outcomes.values())


def _judged(
    plan: Outcome,
    jobs: Sequence[Attempt],
    verdict: bool | Refused,
    complaint: Complaint | None,
    done: str,
) -> Outcome:
    seen = evolve(plan, attempts=jobs)
    if verdict is True:
        return seen
    unseen = OutcomeUnknown("Slurm took the request, but the queue does not show its effect")
    return _failed(seen, complaint or verdict or unseen, done)
