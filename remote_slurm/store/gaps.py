"""Times in which jobs may have come and gone unseen, until accounting has been read for them."""

import time
from datetime import UTC, datetime

from attrs import frozen

from remote_slurm.store.database import Store

_WINDOW = 3600
_MARGIN = 10
# After an outage, slurmctld needs time to send slurmdbd what it had kept back.
_SECOND_PASS_AFTER = 600


@frozen
class Window:
    pass_number: int
    start: datetime
    end: datetime


def add(store: Store, start: datetime, end: datetime) -> None:
    _extend(store, 1, start.timestamp() - _MARGIN, end.timestamp(), 0)


def _extend(store: Store, pass_number: int, start: float, end: float, due: float) -> None:
    store.execute(
        "INSERT INTO gaps VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
        "SET start = min(start, excluded.start), end = max(end, excluded.end)",
        [pass_number, int(start), int(end), due],
    )


def next_window(store: Store) -> Window | None:
    rows = store.execute(
        "SELECT pass, start, min(end, start + ?) FROM gaps WHERE due <= ? ORDER BY pass LIMIT 1",
        [_WINDOW, time.time()],
    )
    for number, start, end in rows:
        return Window(number, datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
    return None


def close(store: Store, window: Window) -> None:
    start, end = window.start.timestamp(), window.end.timestamp()
    store.execute("UPDATE gaps SET start = ? WHERE pass = ?", [end, window.pass_number])
    store.execute("DELETE FROM gaps WHERE start >= end")
    if window.pass_number == 1:
        _extend(store, 2, start, end, time.time() + _SECOND_PASS_AFTER)
