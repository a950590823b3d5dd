"""Intents to submit. An intent is committed before each send, and chooses one job at most.

open -> chosen -> done      a job was chosen, and then released
open -> refused             the key is free again; the row stays until no twin can land
open -> (deleted)           no job can have come of it
"""

import fcntl
import hashlib
import os
import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from attrs import field, frozen
from attrs.converters import optional

from remote_slurm.model.errors import StoreError, UsageError
from remote_slurm.model.job_id import JobId
from remote_slurm.store.database import Store

_UNSETTLED = "(state != 'done' OR sends > 1)"


@frozen
class Intent:
    token: str
    key: str
    digest: str
    state: Literal["open", "chosen", "done", "refused"]
    job_id: JobId | None = field(converter=optional(JobId))
    sends: int
    created_at: float
    sent_at: float

    @property
    def may_have_twins(self) -> bool:
        """While it is open, any job with its mark could still be chosen, so none is a twin."""
        return self.state != "open" and self.sends > bool(self.job_id)

    @property
    def summary(self) -> str:
        if self.state in ("done", "refused"):
            return (
                f"The submission {self.key} is finished, but a held twin of it may still appear. "
                "The next submit or acting tick cancels that."
            )
        held = f"job {self.job_id} may still be held" if self.job_id else "a held job may exist"
        return (
            f"The submission {self.key} is unfinished, and {held}. "
            f"Repeat its command with --key {self.key.partition('#')[0]}."
        )


def _select(store: Store, where: str, parameters: Sequence[object] = ()) -> list[Intent]:
    return [
        Intent(*row) for row in store.execute(f"SELECT * FROM intents WHERE {where}", parameters)
    ]


def get(store: Store, key: str) -> Intent | None:
    return next(iter(_select(store, "key = ? AND state != 'refused'", [key])), None)


def open_intents(store: Store) -> list[Intent]:
    """Those that are unfinished, or that may have a twin, oldest first."""
    return _select(store, f"{_UNSETTLED} ORDER BY created_at")


def check_keys(store: Store, digests: Mapping[str, str]) -> None:
    """Raise UsageError if a key already stands for other content than its digest."""
    families: dict[str, set[str]] = {}
    for key, digest in digests.items():
        if not (known := get(store, key)):
            families.setdefault(key.partition("#")[0], set()).add(digest)
        elif known.digest != digest:
            job = f"job {known.job_id}" if known.job_id else "an unfinished submission"
            raise UsageError(
                f"the key {key} belongs to {job}, which has a different script or options. "
                "Nothing was sent. Use another key."
            )
    # Dropping a refused script from a batch moves the next one to a key that is free.
    for family, fresh in families.items():
        where = "key >= ? AND key < ? AND state != 'refused'"
        for sibling in _select(store, where, [family, f"{family}$"]):  # $ sorts just after #.
            if sibling.key not in digests and sibling.digest in fresh:
                raise UsageError(
                    f"one of these jobs was already submitted with the key {sibling.key}. Nothing "
                    "was sent. Keep each script of a batch in its place, or use another key."
                )


def new_token() -> str:
    return secrets.token_hex(8)


def begin(store: Store, key: str, digest: str) -> Intent:
    """Record a new intent with its first send."""
    intent = Intent(new_token(), key, digest, "open", None, 1, time.time(), time.time())
    store.execute(
        "INSERT INTO intents VALUES (?, ?, ?, 'open', NULL, 1, ?, ?)",
        [intent.token, key, digest, intent.created_at, intent.sent_at],
    )
    return intent


def _advance(store: Store, intent: Intent, change: str, *values: object) -> Intent:
    """Apply a change only to the state from which it was decided."""
    rows = store.execute(
        f"UPDATE intents SET {change} WHERE token = ? AND state = ? RETURNING *",
        [*values, intent.token, intent.state],
    )
    if not rows:
        raise StoreError(f"another process changed the submission {intent.key}")
    return Intent(*rows[0])


def add_send(store: Store, intent: Intent) -> Intent:
    return _advance(store, intent, "sends = sends + 1, sent_at = ?", time.time())


def take_back_send(store: Store, intent: Intent) -> Intent:
    """For a send that is known to have made no job. With none left, the key is free again."""
    intent = _advance(store, intent, "sends = sends - 1")
    store.execute("DELETE FROM intents WHERE token = ? AND sends = 0", [intent.token])
    return intent


def choose(store: Store, intent: Intent, job_id: JobId) -> Intent:
    return _advance(store, intent, "state = 'chosen', job_id = ?", job_id)


def refuse(store: Store, intent: Intent) -> Intent:
    return _advance(store, intent, "state = 'refused'")


def finish(store: Store, intent: Intent) -> None:
    store.execute(
        "UPDATE intents SET state = 'done' WHERE token = ? AND state = 'chosen'", [intent.token]
    )


def yield_hold(store: Store, job_id: JobId) -> None:
    """A person wants this job held, so no unfinished submission may release it any more."""
    store.execute(
        f"UPDATE intents SET state = 'done' WHERE {_UNSETTLED} AND state = 'chosen' AND job_id = ?",
        [str(job_id.base)],
    )


def settle(store: Store, intent: Intent) -> None:
    """No twin is left, and none can land."""
    store.execute("DELETE FROM intents WHERE token = ? AND state = 'refused'", [intent.token])
    store.execute("UPDATE intents SET sends = 1 WHERE token = ?", [intent.token])


@contextmanager
def claim(store: Store, keys: Collection[str]) -> Iterator[bool]:
    """Be the only task of any process at work on these keys, or yield False and hold none."""
    folder = store.path.with_name("keys")
    with ExitStack() as held:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            names = sorted(hashlib.sha256(key.encode()).hexdigest()[:32] for key in keys)
            claimed = all(_lock(folder / name, held) for name in names)
        except OSError as error:
            raise StoreError(f"cannot lock a key in {folder}: {error.strerror}") from error
        if not claimed:
            held.close()
        yield claimed


def _lock(path: Path, held: ExitStack) -> bool:
    lock = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    held.callback(os.close, lock)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between our opening and our locking it.
        if os.path.samestat(os.fstat(lock), path.stat()):
            held.callback(path.unlink, missing_ok=True)
            return True
    return False
