"""What the store's outbox holds."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from attrs import frozen


@frozen(kw_only=True)
class Event:
    sequence: int
    """Rises with each event of a store, and is never reused."""
    id: str
    """Unique across stores, and the same each time the event is delivered."""
    time: datetime
    type: str
    """Such as `attempt.failed` or `cluster.stale`."""
    cluster: str
    job_id: str | None
    data: Mapping[str, Any]
