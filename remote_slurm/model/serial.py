"""Values as JSON, the same in the store, the API and `--json`."""

import functools
import json
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from remote_slurm.model.job_id import JobId

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")


@functools.cache
def _converter() -> "Converter":
    from cattrs.preconf.json import make_converter

    converter = make_converter(detailed_validation=False)
    converter.register_unstructure_hook(datetime, timestamp)
    converter.register_structure_hook(JobId, lambda text, _: JobId(text))
    return converter


def timestamp(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")


def plain(value: object) -> Any:
    """The value as dictionaries, lists and scalars."""
    return _converter().unstructure(value)


def dumps(value: object) -> str:
    """One line of ASCII JSON."""
    return json.dumps(plain(value), separators=(",", ":"))


def loads(text: str, kind: type[T]) -> T:
    return _converter().structure(json.loads(text), kind)
