"""What every transport offers to the layers above."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

from attrs import frozen

from remote_slurm.model.errors import OutcomeUnknown


@frozen
class Command:
    """A program and its arguments, which arrive byte for byte (as `os.fsencode` spells them)."""

    argv: Sequence[str]
    stdin: bytes = b""
    environment: Mapping[str, str | None] = {}
    """For this command alone. None unsets the variable."""


@frozen
class Done:
    """A command that ran to its end, with all of its output."""

    status: int
    stdout: bytes
    stderr: bytes


class Transport(Protocol):
    """Runs a batch of commands in order, in one round trip. Tasks may call it concurrently."""

    async def read(self, commands: Sequence[Command], timeout: float | None = None) -> list[Done]:
        """Run commands that change nothing: they may be repeated, or ended early.

        Raises NeverRan or OutcomeUnknown unless every one is done.
        """

    async def change(
        self, commands: Sequence[Command], timeout: float | None = None
    ) -> list[Done | OutcomeUnknown]:
        """Send commands at most once, and never end them. Raises NeverRan if none was sent."""

    async def clock(self) -> float:
        """The remote host's time in seconds since 1970, never ahead of the truth."""


Read = Callable[[Sequence[Command], float | None], Awaitable[list[Done]]]
