"""Gives each call its verdict. The boundary is the script's first byte."""

from collections import Counter
from collections.abc import Sequence

import trio

from remote_slurm.model.errors import NeverRan, OutcomeUnknown
from remote_slurm.transport import script
from remote_slurm.transport.base import Command, Done
from remote_slurm.transport.pool import Pool
from remote_slurm.transport.shell import Shell, new_marker

_READ_ATTEMPTS = 3


class ShellTransport:
    """The `Transport` over any kind of link."""

    def __init__(self, pool: Pool, counters: Counter[str]) -> None:
        self.pool = pool
        self._counters = counters

    async def read(self, commands: Sequence[Command], timeout: float | None = None) -> list[Done]:
        if not commands:
            return []
        for _ in range(_READ_ATTEMPTS):
            shell, done = await self._call(commands, timeout, changes=False)
            if len(done) == len(commands):
                return done
            # A query that is slow or too large would only be so again, at the cluster's cost.
            if not shell.lost:
                break
        raise OutcomeUnknown(
            f"{commands[len(done)].argv[0]} on {shell.host} did not finish: {shell.problem}. "
            "It changes nothing, so it is safe to repeat."
        )

    async def change(
        self, commands: Sequence[Command], timeout: float | None = None
    ) -> list[Done | OutcomeUnknown]:
        if not commands:
            return []
        shell, done = await self._call(commands, timeout, changes=True)
        unknown = [
            OutcomeUnknown(
                f"{command.argv[0]} was sent to {shell.host}, but {shell.problem}. "
                "It may have run, or still may."
            )
            for command in commands[len(done) :]
        ]
        return [*done, *unknown]

    async def clock(self) -> float:
        return (await self.pool.any_shell()).clock()

    async def forward(self, host: str, port: int) -> trio.abc.Stream:
        return await (await self.pool.link()).forward((host, port))

    async def forward_unix(self, path: str) -> trio.abc.Stream:
        return await (await self.pool.link()).forward(path)

    async def _call(
        self, commands: Sequence[Command], timeout: float | None, *, changes: bool
    ) -> tuple[Shell, list[Done]]:
        marker, count = new_marker(), len(commands)
        text = (script.changing if changes else script.reading)(commands, marker)
        try:
            shell = await self.pool.take()
        except NeverRan:
            self._counters["verdict.never_ran"] += count
            raise
        self._counters["commands"] += count
        done: list[Done] = []
        try:
            limit = self.pool.limits.command_timeout if timeout is None else timeout
            done = await shell.run(text, marker, count, limit)
        finally:
            self._counters["verdict.done"] += len(done)
            self._counters["verdict.unknown"] += count - len(done)
            if not changes and not shell.finished.is_set():
                await shell.end_read()
            self.pool.give_back(shell)
        return shell, done
