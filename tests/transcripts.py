"""What seven real releases of Slurm printed for one scenario, recorded for this project.

`index.tsv` gives each command and its exit status, and `jobs.tsv` which job met which fate.
"""

import functools
import tarfile
from pathlib import Path

RELEASES = ["23.02", "23.11", "24.05", "24.11", "25.05", "25.11", "26.05"]


@functools.cache
def _files():
    with tarfile.open(Path(__file__).with_name("data") / "transcripts.tar.xz") as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def read(release, name):
    """A stream that was empty has no file."""
    commands = {row[0] for row in table(release, "index.tsv")}
    assert name.rpartition(".")[0] in commands or name.endswith(".tsv"), name
    return _files().get(f"{release}/{name}", b"")


def table(release, name):
    return [line.split("\t") for line in _files()[f"{release}/{name}"].decode().splitlines()[1:]]


def fates(release):
    """The job id for each fate."""
    return dict(table(release, "jobs.tsv"))
