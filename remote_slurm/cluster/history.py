"""Orders accounting's rows into the attempts of one job, although Slurm reuses ids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import chain as concatenated
from itertools import islice
from typing import TypeVar

from attrs import evolve

from remote_slurm.cluster.observer import Observer
from remote_slurm.model.attempt import Attempt, Cause, State
from remote_slurm.model.errors import Unavailable, UnreadableReply
from remote_slurm.model.job_id import JobId, matcher
from remote_slurm.model.records import Accounted, SetAside, Site

T = TypeVar("T")
Chain = list[Accounted]
_MOST_RANGES = 20
_FIRST_TASKS = 25


def whole(records: Iterable[T | SetAside]) -> list[T]:
    """For callers that have nowhere to set a job aside."""
    found = []
    for record in records:
        if isinstance(record, SetAside):
            raise UnreadableReply(f"cannot read job {record.job_id}: {record.problem}")
        found.append(record)
    return found


def could_be_requeue(before: Attempt, after: Attempt, site: Site) -> bool:
    """Slurm requeues only jobs that it remembers, and reuses only ids that it has forgotten."""
    if not (before.ended_at and after.submitted_at and site.min_job_age):
        return True
    # MinJobAge is a minimum: cleaning up and purging take their own time.
    return after.submitted_at - before.ended_at <= timedelta(seconds=site.min_job_age, hours=1)


def is_nameless(job: Attempt) -> bool:
    """While the name service is away, Slurm prints a user's number, or in older releases this."""
    return job.user.isdigit() or job.user == "nobody"


def same_job(before: Attempt, after: Attempt, site: Site | None = None) -> bool:
    """Whether a later sight of an id is the same job. Give `site` if nobody watched in between."""
    other_owner = before.user != after.user and not (is_nameless(before) or is_nameless(after))
    if other_owner or after.attempt < before.attempt:
        return False
    if after.attempt == before.attempt:
        times = {before.submitted_at, after.submitted_at}
        return len(times) == 1 or None in times
    return not site or after.attempt > before.attempt + 1 or could_be_requeue(before, after, site)


def _continues(before: Accounted, after: Accounted, site: Site) -> bool:
    if before.attempt.user != after.attempt.user:
        return False
    if after.numbered and after.attempt.attempt <= before.attempt.attempt:
        return False
    return before.origin == after.origin and (
        after.numbered or could_be_requeue(before.attempt, after.attempt, site)
    )


def chains(rows: Iterable[Accounted], site: Site) -> dict[JobId, list[Chain]]:
    """For each id, the jobs that have had it, each with its attempts. Oldest first."""
    found: dict[JobId, list[Chain]] = defaultdict(list)
    unique = {(r.job_id, r.attempt.user, r.attempt.submitted_at): r for r in rows}.values()
    for row in sorted(unique, key=lambda row: _submitted(row.attempt)):
        jobs = found[row.job_id]
        last = jobs[-1][-1] if jobs else None
        if last and last.attempt.slurm_state == "RESIZING" and last.origin == row.origin:
            # A resize starts a new row within the same attempt.
            times = last.attempt.submitted_at, last.attempt.started_at
            resized = evolve(row.attempt, submitted_at=times[0], started_at=times[1])
            jobs[-1][-1] = evolve(row, attempt=resized)
        elif last and _continues(last, row, site):
            jobs[-1].append(row)
        else:
            jobs.append([row])
    return found


def numbered(chain: Chain, known: Sequence[Attempt] = ()) -> list[Attempt] | None:
    """The chain's attempts with their numbers, or None if it is not the job that is `known`."""
    anchors = _anchors(chain, known)
    if known and not anchors:
        return None
    attempts = []
    shift = next((number - index for index, number in anchors.items()), 0)
    for index, row in enumerate(chain):
        if index in anchors:
            shift = anchors[index] - index
        number = row.attempt.attempt if row.numbered else index + shift
        if number >= 0:
            attempts.append(evolve(row.attempt, attempt=number))
    return attempts


def _anchors(chain: Chain, known: Sequence[Attempt]) -> dict[int, int]:
    """The numbers of the rows that we can recognise, by their places in the chain."""
    seen = {(a.user, _submitted(a)): a for a in reversed(known) if a.submitted_at}
    anchors = {}
    for index, row in enumerate(row.attempt for row in chain):
        if same := seen.get((row.user, _submitted(row))):
            # See `after`: such an attempt shows the submit time of the row before its own.
            stale = same.state is State.CANCELLED and row.state is State.FAILED and same.attempt > 0
            anchors[index] = same.attempt - stale
    if known and not seen:
        # All that we saw is a requeue being cleaned up, which has no submit time yet.
        last, now = chain[-1].attempt, known[-1]
        if (last.user, last.name) == (now.user, now.name) and last.attempt <= now.attempt:
            anchors[len(chain) - 1] = now.attempt - last.state.is_final
    return anchors


def rows_of(chains: Sequence[Chain], known: Sequence[Attempt]) -> list[Attempt]:
    """Accounting's attempts of the job that is `known`, among all the jobs that had its id."""
    return next(filter(None, (numbered(chain, known) for chain in reversed(chains))), [])


def after(predecessor: Attempt | None, attempt: Attempt) -> Attempt:
    """Cancelled during a requeue's clean-up, a job keeps the record of the run before."""
    if predecessor and attempt.submitted_at and predecessor.submitted_at == attempt.submitted_at:
        attempt = evolve(attempt, submitted_at=None, started_at=None, nodes=None, log_paths=None)
        return evolve(attempt, exit_code=None, signal=None)
    return attempt


def is_renamed(seen: Attempt, other: Attempt) -> bool:
    """Whether two ids name one record. Slurm forgets the parts of what is cancelled unstarted.

    The queue then shows a range as its array's plain id, and accounting a component as its raw id.
    """
    if other.state is not State.CANCELLED or other.started_at or seen.started_at:
        return False
    if (seen.user, seen.submitted_at) != (other.user, other.submitted_at):
        return False
    id, other_id = seen.job_id, other.job_id
    if id.component is not None:
        return other_id == str(id.base + id.component)
    ranges = [one.is_range for one in (id, other_id) if not one.isdigit()]
    return id.base == other_id.base and bool(ranges) and all(ranges)


async def unfolded(
    observer: Observer,
    jobs: Mapping[JobId, Attempt],
    known: Collection[JobId],
    new: Iterable[JobId],
) -> dict[JobId, Attempt]:
    """The jobs, with a row of its own for each requeued task that squeue folded into a range.

    It may be among the `known` tasks. In a `new` range it is among the first, as tasks start in
    order.
    """
    jobs = dict(jobs)
    firsts = [
        JobId(f"{id.base}_{task}")
        for id in islice(new, _MOST_RANGES)
        for task in islice(concatenated.from_iterable(id.tasks), _FIRST_TASKS)
    ]
    ranges = [id for id in jobs if id.is_range] if known or firsts else []
    if suspects := list(filter(matcher(ranges), [*known, *firsts])):
        for id, task in (await observer.census(ids=suspects)).jobs.items():
            if id.task is not None and (task.attempt or id in known):
                jobs[id] = task
        for id in ranges:
            if own := {t.task or 0 for t in suspects if t in jobs and t.base == id.base}:
                rest = id.without(own)
                jobs[rest] = evolve(jobs.pop(id), job_id=rest)
    return jobs


def with_accounting(seen: Attempt, accounted: Attempt) -> Attempt:
    """What the queue showed wins, since a requeue can rewrite accounting's row."""
    if seen.state.is_final and seen.cause is not Cause.REQUEUED:
        if accounted.state is not seen.state:
            return seen
        return evolve(seen.filled_from(accounted), ended_at=seen.ended_at or accounted.ended_at)
    ended = accounted.filled_from(seen)
    if seen.cause is Cause.HANG and ended.state is State.FAILED:
        ended = evolve(ended, cause=Cause.HANG)
    # Accounting may lack comments, and misses changes to them.
    return evolve(ended, comment=seen.comment or ended.comment)


async def present(
    observer: Observer, ids: Collection[JobId] = (), user: str | None = None
) -> dict[JobId, Attempt]:
    """A census that fails whole, and says of each job being cleaned up how it ended."""
    census = await observer.census(ids=ids, user=user)
    whole(census.set_aside)
    arrays = {id.base for id in ids if id.task is None}
    waiting = [id for id, job in census.jobs.items() if id.is_range and not job.state.is_final]
    current = await unfolded(observer, census.jobs, (), [id for id in waiting if id.base in arrays])
    if ending := [id for id, job in current.items() if job.is_ending]:
        with suppress(Unavailable):
            current |= {job.job_id: job.attempt for job in whole(await observer.details(ending))}
    return current


async def attempts_of(
    observer: Observer, ids: Collection[JobId], *, need_accounting: bool = False
) -> dict[JobId, list[Attempt]]:
    """The attempts of the jobs that have these ids now, or had them last. Oldest first.

    A job that has left the queue while accounting still calls it alive is `unknown`.
    """
    current = await present(observer, ids)
    try:
        rows = whole(await observer.accounted(ids))
    except Unavailable:
        # The queue alone is an answer, but only about the jobs that it holds.
        if need_accounting or not all(map(matcher(current), ids)):
            raise
        rows = []
    for row in rows:
        plain = current.get(JobId(row.job_id.base)) if row.job_id.is_range else None
        if plain and is_renamed(plain, row.attempt):
            current[row.job_id] = evolve(current.pop(plain.job_id), job_id=row.job_id)
    found, in_queue = {id: [job] for id, job in current.items()}, matcher(current)
    jobs = chains(rows, await observer.site())
    newest: dict[int, Accounted] = {}
    for row in sorted(
        (each[-1][0] for each in jobs.values()), key=lambda row: _submitted(row.attempt)
    ):
        newest[row.job_id.base] = row
    owners = {id.base: job for id, job in current.items()}
    for id, each in jobs.items():
        if job := current.get(id):
            rows_of_job = rows_of(each, [job])
            same = [row for row in rows_of_job if row.attempt == job.attempt and job.state.is_final]
            found[id] = [past(row) for row in rows_of_job if row.attempt < job.attempt]
            job = after(found[id][-1] if found[id] else None, job)
            found[id].append(with_accounting(job, same[0]) if same else job)
        elif not in_queue(id) and _same_submission(
            each[-1][0], newest[id.base], owners.get(id.base)
        ):
            found[id] = [past(row) for row in numbered(each[-1]) or ()]
    return found


def _submitted(attempt: Attempt) -> float:
    return attempt.submitted_at.timestamp() if attempt.submitted_at else 0


def _same_submission(row: Accounted, newest: Accounted, live: Attempt | None) -> bool:
    """Whether a row belongs with the newest one of its base id, as an array's tasks do."""
    if live and (live.user != row.attempt.user or live.job_id.isdigit()):
        return False
    return row is newest or (
        not row.job_id.isdigit()
        and (row.attempt.user, row.origin) == (newest.attempt.user, newest.origin)
    )


def past(attempt: Attempt) -> Attempt:
    """An attempt that the queue no longer shows. Unless we saw it end, its fate is not known."""
    if attempt.state.is_final:
        return attempt
    return evolve(attempt, state=State.UNKNOWN, slurm_state=None, reason=None, blocked=None)
