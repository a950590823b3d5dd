"""How a tick and the store grow from 10,000 to 100,000 jobs, on replayed replies."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import structlog
import trio

from integration.bench.measure import medians, megabytes, report
from integration.commands import remote_slurm
from remote_slurm.cluster.cli_observer import CliObserver
from remote_slurm.cluster.connection import Connection
from remote_slurm.config.settings import load_config
from remote_slurm.controller.service import Controller
from remote_slurm.decode.queue import FIELDS
from remote_slurm.store.database import open_store
from remote_slurm.transport.base import Done
from tests import replay, transcripts


def replier(count):
    """Answers with a recorded held job, repeated under `count` ids."""
    (held,) = (row for row in replay.queue_rows("26.05") if row["JobArrayID"] == b"7")
    held |= {"Comment": b'{"APS":{"workflow_id":"llm"}}', "tres-alloc": b"cpu=1,mem=100M,node=1"}
    recorded = {"--version": "version", "config": "config", "job": "show-unknown-json"}

    async def read(commands, timeout):
        return [Done(0, answer(command.argv), b"") for command in commands]

    def answer(argv):
        for word in recorded.keys() & set(argv):
            return transcripts.read("26.05", f"{recorded[word]}.stdout")
        between, *_, end = (text.encode() for text in re.findall(r":(~[\w-]+)", argv[-1]))
        rest = between + between.join(replay.field(held, name) for name in FIELDS[1:]) + end + b"\n"
        return rest.join(b"%d" % id for id in range(1, count + 1)) + rest

    return read


async def tick(path, count):
    async def clock():
        return time.time()

    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    config, times = load_config(path), []
    connection = Connection(config, CliObserver("lab", replier(count), clock), None, None)
    with open_store(config) as store:
        controller = Controller(store, connection, acting=False)
        async with trio.open_nursery() as nursery:
            controller.start_background(nursery)
            for _ in range(22):
                began = time.perf_counter()
                await controller.tick(whole=not times)
                times.append((time.perf_counter() - began) * 1000)
                await trio.sleep(0.2 if times[1:] else count / 5000)
            nursery.cancel_scope.cancel()
        assert store.execute("SELECT count(*) FROM attempts") == [(count,)]
    figures = {"the first tick": times[0], "a later tick": statistics.median(times[1:])}
    report(f"{count:,} jobs", figures)
    print(f"  peak memory {megabytes(os.getpid(), 'VmHWM'):,.0f} MB")


def main():
    for count in 10_000, 100_000:
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "config.json")
            settings = {"state_dir": folder, "publish": {"file": f"{folder}/events.jsonl"}}
            config.write_text(json.dumps({"cluster": "lab", "transport": "local", **settings}))
            subprocess.run([sys.executable, "-m", __name__, config, str(count)], check=True)
            one = {"attempts JOB": lambda config=config: remote_slurm(config, "attempts", "5000")}
            report("  a whole command:", medians(one, 7))


if __name__ == "__main__":
    trio.run(tick, sys.argv[1], int(sys.argv[2]))
