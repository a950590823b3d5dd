"""Slurm's dependency lists, as squeue prints them and as people write them."""

import re

from remote_slurm.model.job_id import JobId

_FAILED = re.compile(r"\b(?:afterok|aftercorr):([0-9]+)(?:_([0-9]+|\*))?\(failed\)")
_ON_ANY_END = re.compile(
    r"(?:\s(?:-d|--dep[a-z]*)[\s=]*\S*?)(?<![a-z])(?:after(?:any|notok))((?::[0-9_]+)+)"
    r"|\s(?:-d|--dep[a-z]*)[\s=]*([0-9_]+)(?=\s)"
)


def _is(parent: JobId, base: str, task: str) -> bool:
    return base == str(parent.base) and task in ("", "*", str(parent.task))


def broken_by(dependency: str, parent: JobId) -> bool:
    """Whether the list has given up on this job's success."""
    return any(_is(parent, base, task) for base, task in _FAILED.findall(dependency))


def outcomes_needed(dependency: str) -> set[int]:
    """The jobs of which the list asks how they ended, and not only whether."""
    return {int(id) for id in re.findall(r"\bafter(?:ok|notok|corr):([0-9]+)", dependency)}


def renewed(dependency: str) -> str:
    """The same list, in the form in which Slurm would test it afresh."""
    return re.sub(r"\([a-z]+\)|_\*", "", dependency)


def starts_after_failure(submit_line: str, parent: JobId) -> bool:
    """Whether a command line asks to start once this job has ended, even badly."""
    ids = [id for found in _ON_ANY_END.findall(submit_line) for id in "".join(found).split(":")]
    return any(_is(parent, *id.partition("_")[::2]) for id in ids)
