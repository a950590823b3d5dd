"""What a handler is given."""

from collections import Counter
from collections.abc import Callable

from attrs import frozen
from starlette.requests import Request
from starlette.responses import Response

from remote_slurm.config.settings import Config
from remote_slurm.store.database import Store


@frozen
class Visit:
    request: Request
    config: Config
    store: Store
    """This request's own connection: read-only, and fixed at one moment."""
    counters: Counter[str]


Handler = Callable[[Visit], Response]
