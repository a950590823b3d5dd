"""`cancel`, `hold`, `release`, `requeue` and `wait`."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

import click
import trio

from remote_slurm.cli import attempt_view, output
from remote_slurm.cli.options import (
    config_option,
    current_config,
    duration,
    json_option,
)
from remote_slurm.cluster.connection import Connection, open_connection
from remote_slurm.cluster.controls import Recipients
from remote_slurm.model.attempt import Attempt
from remote_slurm.model.errors import UsageError
from remote_slurm.model.job_id import JobId
from remote_slurm.operations import control, lookup
from remote_slurm.operations.outcomes import Outcome, failure
from remote_slurm.operations.wait import Watch, all_succeeded, changes
from remote_slurm.store.database import Store, open_store

_jobs = click.argument("jobs", type=JobId, nargs=-1, required=True, metavar="JOB...")
_Change = Callable[[Connection, Store, lookup.Targets], Awaitable[list[Outcome]]]


def _states(attempts: Sequence[Attempt]) -> str:
    if len(attempts) == 1:
        return _state(attempts[0])
    parts = [f"{attempt.job_id} {attempt.state}" for attempt in attempts]
    return ", ".join(parts if len(parts) <= 6 else [*parts[:5], f"and {len(parts) - 5} more"])


def _state(attempt: Attempt) -> str:
    why = attempt.cause or attempt.blocked
    return f"attempt {attempt.attempt} {attempt.state}" + (f" ({why})" if why else "")


def _change(change: _Change, jobs: Sequence[JobId], *, as_json: bool, done: str) -> None:
    config = current_config()

    async def run() -> list[Outcome]:
        with open_store(config) as store:
            async with open_connection(config) as connection:
                return await change(connection, store, dict.fromkeys(jobs))

    outcomes = trio.run(run)
    good = [outcome for outcome in outcomes if not outcome.error]
    if as_json:
        output.json_lines(lookup.flattened(outcome.attempts for outcome in good))
    for outcome in good:
        now = _states(outcome.attempts) or "no longer in the queue"
        output.message(f"{outcome.job_id}: {done if outcome.sent else 'nothing to do'}; {now}")
    if error := failure(outcomes):
        raise error


@click.command()
@_jobs
@click.option("-s", "--signal", metavar="NAME", help="Send this signal to the steps instead.")
@click.option("-b", "--batch", is_flag=True, help="Signal only the batch script.")
@click.option("-f", "--full", is_flag=True, help="Signal the script, its children and the steps.")
@json_option
@config_option
def cancel(
    jobs: Sequence[JobId], signal: str | None, batch: bool, full: bool, as_json: bool
) -> None:
    """Cancel jobs, and keep recovery from starting them again. Or send them a signal."""
    if (batch and full) or (signal is None and (batch or full)):
        raise UsageError("give at most one of --batch and --full, and only with --signal.")
    if signal is None:
        _change(control.cancel, jobs, as_json=as_json, done="stopped for good")
        return
    to: Recipients = "batch" if batch else "all" if full else "steps"
    whom = {"batch": "its script", "all": "all of it", "steps": "its steps (not its script)"}[to]
    _change(
        lambda connection, _, targets: control.signal(connection, targets, signal, to),
        jobs,
        as_json=as_json,
        done=f"signal {control.signal_number(signal)} sent to {whom}",
    )


@click.command()
@_jobs
@json_option
@config_option
def hold(jobs: Sequence[JobId], as_json: bool) -> None:
    """Keep pending jobs, or the pending tasks of an array, from starting."""
    _change(control.hold, jobs, as_json=as_json, done="held")


@click.command()
@_jobs
@json_option
@config_option
def release(jobs: Sequence[JobId], as_json: bool) -> None:
    """Let held jobs start."""
    _change(control.release, jobs, as_json=as_json, done="released")


@click.command()
@_jobs
@click.option(
    "--attempt",
    type=click.IntRange(0),
    metavar="N",
    help="Only if this attempt is the current one, which makes the command safe to repeat.",
)
@json_option
@config_option
def requeue(jobs: Sequence[JobId], attempt: int | None, as_json: bool) -> None:
    """Run jobs again from their start. A cancelled job stays cancelled."""
    _change(
        lambda connection, _, targets: control.requeue(connection, targets, attempt),
        jobs,
        as_json=as_json,
        done="requeued",
    )


async def _wait(
    connection: Connection, ids: Iterable[JobId], timeout: float | None
) -> list[Attempt]:
    interval = connection.config.controller.poll_interval
    watch = Watch(connection.observer, dict.fromkeys(ids), interval, output.message)
    async for attempt in changes(watch, timeout):
        output.message(f"{attempt.job_id}: {_state(attempt)}")
    return watch.attempts


async def wait_and_report(
    connection: Connection,
    ids: Iterable[JobId],
    as_json: bool = False,
    timeout: float | None = None,
) -> int:
    """Tell each change on standard error, and return the exit status."""
    attempts = await _wait(connection, ids, timeout)
    if as_json:
        output.json_lines(attempts)
    return 0 if all_succeeded(attempts) else 1


@click.command()
@_jobs
@click.option("--timeout", type=duration, metavar="TIME", help="Give up, with status 5: 90s, 2h.")
@json_option
@config_option
def wait(jobs: Sequence[JobId], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to end, through requeues. Exits with 0 if all succeeded, else with 1."""
    config = current_config()

    async def run() -> list[Attempt]:
        async with open_connection(config) as connection:
            return await _wait(connection, jobs, timeout)

    attempts = trio.run(run)
    attempt_view.listing(attempts, as_json=as_json, nothing="")
    click.get_current_context().exit(0 if all_succeeded(attempts) else 1)
