"""Drops history that is older than `store.retention` and that nothing still needs."""

import time

from remote_slurm.config.settings import Config
from remote_slurm.store import cursors
from remote_slurm.store.database import Store

_STEP = 1000


def prune(store: Store, config: Config) -> bool:
    """Drop one short transaction's worth. Returns whether there may be more to drop."""
    cutoff = time.time() - config.store.retention
    with store.transaction():
        return _events(store, config, cutoff) >= _STEP


def _events(store: Store, config: Config, cutoff: float) -> int:
    """Only from the oldest on, so that the events that remain have no gaps."""
    delivered = [cursors.position(store, name) for name in config.publish.destinations]
    oldest = store.execute("SELECT sequence, time FROM events ORDER BY sequence LIMIT ?", [_STEP])
    last = 0
    for sequence, moment in oldest:
        if moment >= cutoff or any(sequence > position for position in delivered):
            break
        last = sequence
    return len(store.execute("DELETE FROM events WHERE sequence <= ? RETURNING 1", [last]))
