"""Stores with something in them, for the tests of what reads one."""

import json

import trio

from remote_slurm.config.settings import load_config
from remote_slurm.model.attempt import Attempt, State
from remote_slurm.model.job_id import JobId
from remote_slurm.store import attempts

HOSTILE = "\"'></title><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}%_&#/\x1b\u202e"


def configure(folder, **sections):
    """Write `config.json` in the folder, and return what it says."""
    settings = {"cluster": "lab", "transport": "local", "state_dir": str(folder / "state")}
    (folder / "config.json").write_text(json.dumps(settings | sections))
    return load_config(folder / "config.json")


def attempt(job_id=1, attempt=0, state=State.PENDING, **fields):
    fields = {"user": "alice", "name": "train", "slurm_state": state.upper()} | fields
    return Attempt(
        cluster="lab", job_id=JobId(job_id), incarnation=0, attempt=attempt, state=state, **fields
    )


def add_jobs(store, ids, **fields):
    """One attempt, and so one event, for each id."""
    with store.transaction():
        for id in ids:
            attempts.save(store, attempt(id, **fields))


async def eventually(check):
    with trio.fail_after(90):
        while not check():
            await trio.sleep(0.02)
