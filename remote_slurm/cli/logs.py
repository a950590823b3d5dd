"""`logs`."""

import codecs
import re
import sys

import click
import trio

from remote_slurm.cli import output
from remote_slurm.cli.options import config_option, current_config, json_option
from remote_slurm.cluster.connection import open_connection
from remote_slurm.model.job_id import JobId
from remote_slurm.operations.logs import Chunk, Log

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_COUNT = click.IntRange(0)


class _Printer:
    """A pipe or file gets the log's own bytes. A terminal gets text that cannot steer it."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self._decoders: dict[str, codecs.IncrementalDecoder] = {}
        self._path: str | None = None

    def print(self, chunk: Chunk) -> None:
        if self._as_json:
            place = {"job_id": chunk.job_id, "attempt": chunk.attempt, "path": chunk.path}
            output.json_lines([{**place, "offset": chunk.offset, "text": self._text(chunk)}])
            return
        if self._path not in (None, chunk.path):
            output.message(f"==> {chunk.path} <==")
        self._path = chunk.path
        if sys.stdout.isatty():
            text = output.visible(_COLOUR.sub("", self._text(chunk)), keep="\n\r\t")
            click.echo(text, nl=False)
        else:
            click.echo(chunk.data, nl=False)

    def _text(self, chunk: Chunk) -> str:
        new = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return self._decoders.setdefault(chunk.path, new).decode(chunk.data)


@click.command()
@click.argument("job", type=JobId)
@click.option("-f", "--follow", is_flag=True, help="Print what is added, until the job has ended.")
@click.option("--attempt", type=_COUNT, metavar="N", help="Instead of the last that started.")
@click.option("--step", type=_COUNT, metavar="N", help="The output of this srun step.")
@click.option("-n", "--tail", type=_COUNT, metavar="LINES", help="Begin this far before the end.")
@json_option
@config_option
def logs(
    job: JobId, follow: bool, attempt: int | None, step: int | None, tail: int | None, as_json: bool
) -> None:
    """Print a job's standard output."""
    config = current_config()
    printer = _Printer(as_json=as_json)

    async def run() -> None:
        async with open_connection(config) as connection:
            log = Log(connection, job, attempt=attempt, step=step, tail=tail, note=output.message)
            async for chunk in log.follow() if follow else log.read():
                printer.print(chunk)

    trio.run(run)
