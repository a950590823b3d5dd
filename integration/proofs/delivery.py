"""No event is lost to a flaky receiver or to kill -9.

Real jobs are submitted and then cancelled, which makes at least two events each. The controller is
killed when the receiver has kept a batch but has not yet confirmed it.
"""

import json
import random
import subprocess
import tempfile
import threading
from collections import Counter
from pathlib import Path

from integration.cluster import Cluster, until
from integration.commands import command_line, json_lines
from tests.receiver import Receiver, is_signed

_ANSWERS = [204] * 14 + [500, 400, (429, {"retry-after": "1"}), "drop", "keep, then drop", "hang"]
_KILLS = 10


class _Controller:
    def __init__(self, config):
        self._command = command_line(config, "controller")
        self._log = config.with_name("log").open("w")
        self._lock = threading.Lock()
        self._process = subprocess.Popen(self._command, stderr=self._log)
        self.kills = 0

    def kill(self, *, restart=True):
        with self._lock:
            if self._process:
                self._process.kill()
                assert self._process.wait() == -9, Path(self._log.name).read_text()
                self._process = restart and subprocess.Popen(self._command, stderr=self._log)
                self.kills += restart


def prove(cluster, folder, count):
    """Returns what happened, having checked that nothing was lost."""
    jobs, chance, faults = count // 2, random.Random(1), Counter()
    kill_at = [count * step // _KILLS for step in range(1, _KILLS, 1 if count >= 1000 else 4)]

    def answer(request):
        if kill_at and len(receiver.events) >= kill_at[0]:
            del kill_at[0]
            controller.kill()
            return "keep, then drop"
        chosen = chance.choice(_ANSWERS)
        faults[str(chosen)] += chosen != 204
        return chosen

    def wait_for(type):
        def arrived():
            return {e["subject"] for e in list(receiver.events) if e["type"] == type} == ids

        until(arrived, timeout=150 + count / 5)

    (folder / "secret").write_text("a key")
    with Receiver(answer) as receiver:
        hook = {"url": receiver.url, "secret_file": str(folder / "secret"), "timeout": "2s"}
        hook["batch_size"] = min(100, count // 20)
        publish = {"webhooks": [hook], "file": str(folder / "events.jsonl")}
        following = {"follow": "all", "poll_interval": "1s"}
        config = cluster.config(folder, publish=publish, controller=following)
        controller = _Controller(config)
        try:
            submit = "sbatch --parsable --hold --mem=10 --output=/dev/null --wrap=true"
            ids = set()
            while left := min(500, jobs - len(ids)):
                ids.update(cluster.sh(f"for _ in $(seq {left}); do {submit}; done", "bob").split())
            wait_for("attempt.pending")
            cluster.sh("scancel --user bob", "bob")
            wait_for("attempt.cancelled")
            until(lambda: not any(d["waiting"] for d in _lags(config)), timeout=150 + count / 5)
        finally:
            controller.kill(restart=False)
        # Jobs go on gaining details, so only what the cursors have passed must have arrived.
        delivered = min(lag["delivered"] for lag in _lags(config))
        stored = json_lines(config, "events")[:delivered]

    assert len(stored) >= count
    filed = map(json.loads, (folder / "events.jsonl").read_text().split("\n")[:-1])
    for received in receiver.events, filed:
        first_seen = list({event["id"]: event for event in received}.values())
        assert first_seen[:delivered] == stored, "an event is missing, changed or out of order"
    for type in "attempt.pending", "attempt.cancelled":
        assert sorted(e["subject"] for e in stored if e["type"] == type) == sorted(ids)
    assert all(is_signed(request, b"a key") for request in receiver.requests)
    return {
        "events": len(stored),
        "repeated": len(receiver.events) - len({event["id"] for event in receiver.events}),
        "requests": len(receiver.requests),
        "faults": faults.total(),
        "kills": controller.kills,
    }


def _lags(config):
    return json_lines(config, "events", "--destinations")


def main(count=10_000):
    with Cluster() as running, tempfile.TemporaryDirectory() as scratch:
        print(prove(running, Path(scratch), int(count)))
