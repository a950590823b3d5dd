"""The Gres setting of a node: what the scheduler may allocate."""

import re

from attrs import frozen

_COUNT = re.compile(r"([0-9]{1,20})(?:([kmgtp])(ib|b)?)?", re.IGNORECASE | re.ASCII)
_WORD = re.compile(r"[^\s=]+")
SHARED = ("mps", "shard")
"""Resources that are slices of a GPU."""


@frozen
class Entry:
    name: str
    type: str | None
    count: int

    def __str__(self) -> str:
        return ":".join(str(p) for p in (self.name, self.type, self.count) if p is not None)


def count(text: str) -> int:
    """A number such as `8` or `10G`. Raises ValueError."""
    if match := _COUNT.fullmatch(text):
        number, prefix, unit = match.groups("")
        base = 1000 if unit.lower() == "b" else 1024
        value: int = int(number) * base ** " kmgtp".index(prefix.lower() or " ")
        if value < 2**64 - 2:
            return value
    raise ValueError(f"{text!r:.80} is not a count such as 8 or 10G")


def entries(setting: str) -> list[Entry]:
    """Read `name[:type][:no_consume][:count],...`. Raises ValueError.

    A running cluster adds notes in parentheses, such as `gpu:a100:2(IDX:0,3)`.
    """
    setting = re.sub(r"\([^()]*+\)", "", setting.replace(":(null)", ""))
    return [_entry(text) for text in setting.split(",") if text]


def _entry(text: str) -> Entry:
    name, *parts = text.split(":")
    number = count(parts.pop()) if parts and re.match("[-+0-9]", parts[-1]) else 1
    types = [part for part in parts if part.lower() != "no_consume"]
    if types[1:] or not all(map(_WORD.fullmatch, [name, *types])):
        raise ValueError(f"{text!r:.80} is not of the form name[:type]:count")
    return Entry(name, types[0] if types else None, number)
