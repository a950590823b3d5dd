"""Orders accounting's rows into the attempts of one job, although Slurm reuses ids."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from attrs import evolve

from remote_slurm.cluster.observer import Observer
from remote_slurm.model.attempt import Attempt, Cause, State
from remote_slurm.model.errors import Unavailable, UnreadableReply
from remote_slurm.model.job_id import JobId, matcher
from remote_slurm.model.records import Accounted, SetAside, Site

T = TypeVar("T")
Chain = list[Accounted]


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


def same_job(before: Attempt, after: Attempt, site: Site | None = None) -> bool:
    """Whether a later sight of an id is the same job. Give `site` if nobody watched in between."""
    if before.user != after.user or after.attempt < before.attempt:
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
    for row in sorted(unique, key=lambda row: str(row.attempt.submitted_at)):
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
    numbers = {(seen.user, seen.submitted_at): seen.attempt for seen in reversed(known)}
    anchors = {
        index: numbers[key]
        for index, row in enumerate(chain)
        if (key := (row.attempt.user, row.attempt.submitted_at)) in numbers
    }
    if known and not anchors:
        return None
    attempts = []
    shift = next((number - index for index, number in anchors.items()), 0)
    for index, row in enumerate(chain):
        if index in anchors:
            shift = anchors[index] - index
        number = row.attempt.attempt if row.numbered and index not in anchors else index + shift
        if number >= 0:
            attempts.append(evolve(row.attempt, attempt=number))
    return attempts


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
    current = dict(census.jobs)
    if ending := [id for id, job in current.items() if job.is_ending]:
        current |= {job.job_id: job.attempt for job in whole(await observer.details(ending))}
    return current


async def attempts_of(
    observer: Observer, ids: Collection[JobId], *, need_accounting: bool = False
) -> dict[JobId, list[Attempt]]:
    """The attempts of the jobs that have these ids now, or had them last. Oldest first.

    A job that has left the queue while accounting still calls it alive is `unknown`.
    """
    current = await present(observer, ids)
    found = {id: [job] for id, job in current.items()}
    in_queue = matcher(current)
    try:
        rows = whole(await observer.accounted(ids))
    except Unavailable:
        # The queue alone is an answer, but only about the jobs that it holds.
        if need_accounting or not all(map(in_queue, ids)):
            raise
        rows = []
    jobs = chains(rows, await observer.site())
    newest: dict[int, Accounted] = {}
    for row in sorted((each[-1][0] for each in jobs.values()), key=_submitted):
        newest[row.job_id.base] = row
    owners = {id.base: job for id, job in current.items()}
    for id, each in jobs.items():
        if job := current.get(id):
            rows_of_job = next(filter(None, (numbered(chain, [job]) for chain in each)), [])
            same = [row for row in rows_of_job if row.attempt == job.attempt and job.state.is_final]
            found[id] = [past(row) for row in rows_of_job if row.attempt < job.attempt]
            found[id].append(with_accounting(job, same[0]) if same else job)
        elif not in_queue(id) and _same_submission(
            each[-1][0], newest[id.base], owners.get(id.base)
        ):
            found[id] = [past(row) for row in numbered(each[-1]) or ()]
    return found


def _submitted(row: Accounted) -> str:
    return str(row.attempt.submitted_at)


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
