"""Proves the verdicts: seeded calls through a faulty link, compared with marker files."""

import os
import random
import tempfile
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import trio

from integration.cluster import Cluster, until
from integration.proxy import DOWN, UP, Proxy
from integration.transports import opened, sh
from remote_slurm.model.errors import NeverRan, OutcomeUnknown
from remote_slurm.transport.base import Done

# Output comes between the two marks, so a command that SIGPIPE ended would lack the second.
MARKED = "echo $1 >>started; sleep $2; cat; seq $3; echo $1 >&2; echo $1 >>ended; exit $4"
TIMEOUT = 0.7
SESSIONS = 3


@dataclass
class Step:
    name: str
    pause: float
    stdin: bytes
    lines: int
    status: int
    verdict: str = "cancelled"

    def command(self):
        words = self.name, self.pause, self.lines, self.status
        return sh(f"cd marks; {MARKED}", *map(str, words), stdin=self.stdin)

    def judge(self, result):
        if isinstance(result, Done):
            numbers = b"".join(b"%d\n" % n for n in range(1, self.lines + 1))
            whole = Done(self.status, self.stdin + numbers, f"{self.name}\n".encode())
            self.verdict = "done" if result == whole else "partial"
        else:
            self.verdict = "never ran" if isinstance(result, NeverRan) else "unknown"


@dataclass
class Call:
    kind: str
    steps: list[Step]
    cancel_after: float

    async def make(self, transport):
        commands = [step.command() for step in self.steps]
        with trio.move_on_after(self.cancel_after):
            try:
                results = await getattr(transport, self.kind)(commands, TIMEOUT)
            except (NeverRan, OutcomeUnknown) as error:
                results = [error] * len(commands)
            for step, result in zip(self.steps, results, strict=True):
                step.judge(result)

    def faults(self, started, ended):
        for step in self.steps:
            runs = started[step.name], ended[step.name]
            if step.verdict == "partial":
                yield f"{step.name} is done with the wrong output"
            if step.verdict == "never ran" and runs[0]:
                yield f"{step.name} never ran, but it did"
            if step.verdict == "done" and not runs[1]:
                yield f"{step.name} is done, but it did not end"
            if self.kind == "change" and runs not in [(0, 0), (1, 1)]:
                yield f"{step.name} is a change that started and ended {runs} times"
        if self.kind == "change" and len({started[step.name] for step in self.steps}) > 1:
            yield f"only part of the batch of {self.steps[0].name} ran"


def plan(rng, number):
    steps = [
        Step(
            name=f"{number}.{index}",
            pause=rng.choice([0, 0, 0, 0.02, 0.1]),
            stdin=rng.randbytes(rng.choice([0, 0, 100, 30_000])),
            lines=rng.choice([0, 10, 2000, 40_000]),
            status=rng.choice([0, 0, 1, 255]),
        )
        for index in range(rng.randint(1, 3))
    ]
    cancel_after = rng.uniform(0, 0.5) ** 2 if rng.random() < 0.2 else float("inf")
    return Call(rng.choice(["read", "change", "change"]), steps, cancel_after)


async def strike(rng, proxy):
    """One fault, at a byte or a moment. After a cut, it can land in the login or the handshake."""
    proxy.delay = rng.choice([0, 0, 0.002, 0.02])
    fault = rng.choice(["none", "cut at byte", "cut at byte", "stall at byte", "cut", "stall"])
    place = int(10 ** rng.uniform(1, 5)), rng.choice([UP, DOWN])
    moment, length = rng.uniform(0, 0.15), rng.choice([0.1, TIMEOUT + 0.2, TIMEOUT + 0.2, 2.5])
    if rng.random() < 0.25:
        proxy.cut()
        await trio.sleep(rng.choice([0, 0.02]))
        place = rng.randint(1, 5000), place[1]

    async def later():
        await trio.sleep(moment)
        if fault == "cut":
            proxy.cut()
        if fault == "stall":
            proxy.stall()
        await trio.sleep(length)
        proxy.resume()

    if fault.endswith("at byte"):
        (proxy.cut_after if fault == "cut at byte" else proxy.stall_after)(*place)
    return later


async def exercise(settings, proxy, count, rng):
    calls = []
    async with opened(settings, spare=True) as transport:
        while len(calls) < count:
            batch = [plan(rng, len(calls) + n) for n in range(rng.choice([1, 1, 2, 4]))]
            calls += batch
            async with trio.open_nursery() as background:
                background.start_soon(await strike(rng, proxy))
                async with trio.open_nursery() as callers:
                    for call in batch:
                        callers.start_soon(call.make, transport)
                background.cancel_scope.cancel()
            # What a stall held arrives late, after its verdict has been given.
            proxy.resume()
        await _no_more_shells_than_allowed(transport)
    return calls


async def _no_more_shells_than_allowed(transport):
    """While the transport is open, since closing it would hide a leak."""
    with trio.fail_after(60):
        while True:
            with suppress(NeverRan, OutcomeUnknown):
                (shells,) = await transport.change([sh("pgrep -c -u alice -f '^/bin/sh$'")])
                if isinstance(shells, Done) and 1 <= int(shells.stdout) <= SESSIONS:
                    return
            await trio.sleep(0.2)


def _holdings(scratch):
    """The files, threads, processes and temporary folders that this process has now."""
    processes = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # Every ssh that the transport starts runs in a folder of its own.
            if os.readlink(process / "cwd").startswith(str(scratch)):
                processes.append(process.name)
    threads = [thread.name for thread in threading.enumerate() if "Trio" not in thread.name]
    return len(os.listdir("/proc/self/fd")), sorted(threads), processes, os.listdir(scratch)


def prove(cluster, transport, count, seed):
    """Returns how often each verdict was given to a command that did, or did not, run."""
    cluster.sh("rm -rf marks; mkdir marks; touch marks/started marks/ended", "alice")
    with tempfile.TemporaryDirectory() as folder, Proxy(cluster.port) as proxy:
        ssh = {"port": proxy.port, "connect_timeout": "2s", "max_sessions": SESSIONS}
        ssh["max_logins_per_minute"] = 60_000
        settings = cluster.settings(folder, transport=transport, ssh=ssh)
        (scratch := Path(folder, "tmp")).mkdir()
        usual, tempfile.tempdir = tempfile.tempdir, str(scratch)
        before = _holdings(scratch)
        try:
            calls = trio.run(exercise, settings, proxy, count, random.Random(seed))
        finally:
            tempfile.tempdir = usual
        until(lambda: not proxy.open_connections, 30)
        until(lambda: cluster.run("pgrep -u alice").returncode == 1, 30)
        with suppress(TimeoutError):
            until(lambda: _holdings(scratch) == before, 30)
        assert _holdings(scratch) == before, (_holdings(scratch), before)
    started, ended = (
        Counter(cluster.sh(f"cat marks/{name}", "alice").split()) for name in ("started", "ended")
    )
    faults = [fault for call in calls for fault in call.faults(started, ended)]
    assert not faults, "\n".join(faults)
    steps = [step for call in calls for step in call.steps]
    return Counter((step.verdict, bool(started[step.name])) for step in steps)


def main(count=1000, seed=1):
    with Cluster() as cluster:
        for transport in "ssh", "openssh":
            tally = prove(cluster, transport, int(count), int(seed))
            print(
                f"{transport}: {count} calls, {tally.total()} commands, no false verdict, no leak"
            )
            for (verdict, ran), times in sorted(tally.items()):
                print(f"  {verdict:10} {'ran' if ran else 'did not run':12} {times:5}", flush=True)
