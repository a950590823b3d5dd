"""Expands host lists such as `gpu-[01-03,07],login`. gres.conf names device files the same way."""

import functools
import itertools
import math
import re

MAX_HOSTS = 65_536
_PLAIN = r"[A-Za-z0-9._/:-]"
_SPAN = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_HOSTS = rf"(?:{_PLAIN}|\[{_SPAN}(?:,{_SPAN})*+\])++"


def _numbers(span: str) -> tuple[range, int]:
    first, _, last = span.partition("-")
    if int(last or first) < int(first):
        raise ValueError(f"the host range {span} runs backwards")
    return range(int(first), int(last or first) + 1), len(first)


@functools.lru_cache(1024)
def expand(text: str) -> tuple[str, ...]:
    """Raises ValueError for what is not a host list, or names more than MAX_HOSTS."""
    if text and not re.fullmatch(rf"{_HOSTS}(?:,{_HOSTS})*+", text):
        raise ValueError(f"{text!r:.80} is not a host list")
    hosts: list[str] = []
    for name in re.findall(_HOSTS, text):
        parts = re.split(r"[][]", name)
        brackets = [[_numbers(span) for span in part.split(",")] for part in parts[1::2]]
        count = math.prod(sum(len(numbers) for numbers, _ in spans) for spans in brackets)
        if len(hosts) + count > MAX_HOSTS:
            raise ValueError(f"the host list {text!r:.80} names more than {MAX_HOSTS:,} hosts")
        choices = [[f"{n:0{width}}" for span, width in spans for n in span] for spans in brackets]
        hosts += itertools.starmap("{}".join(parts[::2]).format, itertools.product(*choices))
    return tuple(hosts)
