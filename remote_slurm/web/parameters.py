"""The query parameters. One table both reads them and describes them."""

import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, NamedTuple

import attrs
from starlette.datastructures import QueryParams

from remote_slurm.model.advice import Action, Status
from remote_slurm.model.attempt import Cause, State
from remote_slurm.model.errors import UsageError
from remote_slurm.model.job_id import JobId
from remote_slurm.store.filters import Filter
from remote_slurm.store.listings import Query

FILTERS = tuple(field.name for field in attrs.fields(Filter))
PAGING = ("cursor", "limit")
_LONGEST = 1024


class Parameter(NamedTuple):
    about: str
    read: Callable[[str], object] = str
    schema: dict[str, Any] = {"type": "string", "maxLength": _LONGEST}  # noqa: RUF012


def _choice(about: str, kind: type[StrEnum]) -> Parameter:
    def read(text: str) -> StrEnum:
        if text.lower() not in list(kind):
            raise UsageError(f"must be one of {', '.join(kind)}")
        return kind(text.lower())

    return Parameter(about, read, {"type": "string", "enum": list(kind)})


def _number(about: str, least: int, most: int) -> Parameter:
    def read(text: str) -> int:
        if not re.fullmatch("[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise UsageError(f"must be a whole number from {least} to {most}")
        return int(text)

    return Parameter(about, read, {"type": "integer", "minimum": least, "maximum": most})


def _moment(text: str) -> datetime:
    try:
        # A plus sign that was not escaped arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(?<=T)(.*) ", r"\1+", text))
    except ValueError:
        raise UsageError("must be a time such as 2026-01-31T09:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


PARAMETERS = {
    "job": Parameter("A job id. That of an array or a heterogeneous job covers its parts.", JobId),
    "user": Parameter("The job's owner."),
    "state": _choice("The attempt's state.", State),
    "workflow": Parameter("The workflow's whole name."),
    "partition": Parameter("One of the job's partitions."),
    "since": Parameter(
        "Leaves out what ended, was decided or happened before this time.",
        _moment,
        {"type": "string", "format": "date-time"},
    ),
    "search": Parameter("Part of a workflow's name, or of a job's id, name or user.", str.strip),
    "cause": _choice("Why the attempt failed.", Cause),
    "node": Parameter("One of the attempt's nodes."),
    "action": _choice("What was advised.", Action),
    "status": _choice("What became of the advice.", Status),
    "type": Parameter("A type such as `attempt.failed`, or its first part, such as `recovery`."),
    "cursor": _number("The `next` of the page before.", 0, 2**53),
    "limit": _number("The most items to return: 100 by default.", 1, 1000),
}


def read_query(given: QueryParams, allowed: Collection[str], **defaults: Any) -> Query:
    """A parameter that is empty, as a form's blank field is, counts as absent."""
    values = defaults
    for name, text in given.multi_items():
        try:
            if name not in allowed:
                raise UsageError(f"is not a parameter here; use {', '.join(allowed) or 'none'}")
            if len(given.getlist(name)) > 1:
                raise UsageError("is given twice")
            if len(text) > _LONGEST:
                raise UsageError(f"must be at most {_LONGEST} characters long")
            if text:
                values[name] = PARAMETERS[name].read(text)
        except UsageError as error:
            raise UsageError(f"{name[:80]}: {error}") from None
    only = Filter(**{name: values.pop(name) for name in FILTERS if name in values})
    return Query(only=only, **values)
