"""One running /bin/sh: its handshake, and the frames that end each command."""

import os
import re
import secrets
import time
from collections import Counter

import trio

from remote_slurm.model.errors import NeverRan
from remote_slurm.transport import script
from remote_slurm.transport.base import Done
from remote_slurm.transport.link import STDERR, STDOUT, NoSession, Send

MAX_REPLY = 256 << 20
MAX_NOISE = 1 << 20
_STRAY = "something left in the background wrote to the shell's output"


def new_marker() -> bytes:
    return b"RS" + secrets.token_hex(15).encode()


class Frames:
    """Splits one stream at its markers, looking at each byte about once."""

    def __init__(self, marker: bytes, width: int) -> None:
        self.whole: list[tuple[bytes, bytes]] = []
        """What came before each marker, and the `width` bytes after it."""
        self.rest = bytearray()
        self._marker = marker
        self._size = len(marker) + width

    def feed(self, data: bytes) -> None:
        start = max(0, len(self.rest) - self._size)
        self.rest += data
        while 0 <= (at := self.rest.find(self._marker, start)) <= len(self.rest) - self._size:
            with memoryview(self.rest) as view:
                after = bytes(view[at + len(self._marker) : at + self._size])
                self.whole.append((bytes(view[:at]), after))
            del self.rest[: at + self._size]
            start = 0


class _Reply:
    def __init__(self, marker: bytes, count: int, limit: int) -> None:
        self.streams = Frames(marker, script.STATUS_WIDTH), Frames(marker, 0)
        self.count = count
        self.limit = limit
        self.size = 0
        self.over = trio.Event()

    def done(self, search_path: str) -> list[Done]:
        results = []
        pairs = zip(self.streams[STDOUT].whole, self.streams[STDERR].whole, strict=False)
        for (stdout, status), (stderr, _) in pairs:
            if not status.isdigit():
                break
            results.append(Done(int(status), stdout, stderr, search_path))
        return results[: self.count]


class Shell:
    """Runs one script at a time, for as long as each ends cleanly."""

    def __init__(self, host: str, counters: Counter[str]) -> None:
        self.host = host
        self.finished = trio.Event()
        self.problem = ""
        """Why it is finished."""
        self.lost = False
        """It ended by itself or with its link, rather than because we gave it up."""
        self.noise = b""
        self.last_used = trio.current_time()
        self._counters = counters
        # The profile may print before the handshake has been sent.
        self._marker = new_marker()
        self._greeting = _Reply(self._marker, 2, MAX_NOISE)
        self._reply: _Reply | None = self._greeting
        self._search_path = ""

    def received(self, stream: int, data: bytes) -> None:
        self._counters["bytes"] += len(data)
        if self.finished.is_set():
            return
        if not (reply := self._reply):
            self.give_up(_STRAY)
            return
        reply.size += len(data)
        if reply.size > reply.limit:
            self.give_up(f"the reply is larger than the limit of {reply.limit >> 20} MiB")
            return
        reply.streams[stream].feed(data)
        if all(len(frames.whole) >= reply.count for frames in reply.streams):
            reply.over.set()

    def ended(self, reason: str) -> None:
        if not self.finished.is_set():
            self.lost = True
            self.give_up(reason)

    def give_up(self, reason: str) -> None:
        self.problem = self.problem or reason
        self.finished.set()
        if self._reply:
            self._reply.over.set()

    def clock(self) -> float:
        # The reading was older than its arrival, and no two working clocks drift apart this fast.
        return self._clock + (time.monotonic() - self._clock_read) * 0.9999

    async def greet(self, send: Send, setup: str, timeout: float) -> None:
        """Raises NeverRan unless a POSIX shell answers."""
        self._send = send
        reply = self._greeting
        done = await self._exchange(script.handshake(setup, self._marker), reply, timeout)
        self.noise = b"\n".join(
            (frames.whole[0][0] if frames.whole else bytes(frames.rest)).strip()
            for frames in reply.streams
        ).strip()
        if self.finished.is_set():
            raise self._no_shell()
        if not (facts := re.search(rb"(?ms)^(\d+(?:\.\d+)?)[^\n]*\n(.*)", done[1].stdout)):
            raise NeverRan(f"`date +%s` does not tell the time on {self.host}. Nothing was run.")
        self._clock, self._clock_read = float(facts[1]), time.monotonic()
        self._search_path = os.fsdecode(facts[2])

    async def run(self, text: bytes, marker: bytes, count: int, timeout: float) -> list[Done]:
        """The commands that ended. If that is not all of them, `problem` says why."""
        return await self._exchange(text, _Reply(marker, count, MAX_REPLY), timeout)

    async def end_read(self) -> None:
        with trio.CancelScope(shield=True, deadline=trio.current_time() + 5):
            await self._send(script.AFTER_READ)
            return
        self.give_up("the shell takes no input")

    async def _exchange(self, text: bytes, reply: _Reply, timeout: float) -> list[Done]:
        self._reply = reply
        try:
            with trio.move_on_after(timeout):
                if not self.finished.is_set():
                    await self._send(text)
                    await reply.over.wait()
        finally:
            self._reply = None
            self.last_used = trio.current_time()
            done = reply.done(self._search_path)
            if len(done) < reply.count:
                self.give_up(f"no answer came within {timeout:g} s")
            elif any(frames.rest for frames in reply.streams):
                self.give_up(_STRAY)
        return done

    def _no_shell(self) -> NeverRan:
        said = self.noise[-2000:].decode(errors="replace").splitlines()
        # This is how OpenSSH's client reports a refusal that came through its master.
        if any("Session open refused by peer" in line for line in said):
            return NoSession(f"{self.host} refused a session")
        return NeverRan(
            f"{self.host} gave us no working shell: {self.problem}. Nothing was run."
            + "".join(f"\n  | {line}" for line in said[-12:])
            + "\nThe account must be able to run /bin/sh with no terminal. Look for an expired "
            "password, a forced command, or a profile or slurm.setup that fails or waits for input."
        )
