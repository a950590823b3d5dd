"""Breaks submissions at every step, retries each with its key, and counts how often each job ran.

Wrappers around Slurm's commands stop a submission at a gate, so that the fault lands exactly there.
"""

import itertools
import random
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

from integration.cluster import Cluster, until
from integration.commands import command_line, remote_slurm
from integration.proxy import Proxy

GATES = r"""
install -d /opt/gates
install -d -o alice /run/gates
cat >/opt/gates/sbatch <<'END'
#!/bin/sh
trap '' PIPE
name=${0##*/}
case "$name $1" in
    'sbatch --test-only') step=check ;;
    'sbatch --hold') step=sbatch ;;
    'scontrol release') step=release ;;
    *) exec "/usr/bin/$name" "$@" ;;
esac
gate() {
    [ -e "/run/gates/$1" ] && mv "/run/gates/$1" /run/gates/reached 2>/dev/null || return 0
    while [ -e /run/gates/reached ]; do sleep 0.05; done
}
gate "before-$step"
"/usr/bin/$name" "$@"
status=$?
[ $status = 0 ] || : >/run/gates/failed
gate "after-$step"
exit $status
END
chmod 755 /opt/gates/sbatch
ln -s sbatch /opt/gates/scontrol
"""
SETTINGS = {"MessageTimeout": "4"}

# Each step, and the gate at which it is staged. The commits are stopped by locking the store.
STEPS = {
    "before-check": "before-check",
    "before-sbatch": "before-sbatch",
    "after-sbatch": "after-sbatch",
    "commit-choice": "after-sbatch",
    "before-release": "before-release",
    "after-release": "after-release",
    "commit-done": "after-release",
    "any-time": None,
}
FAULTS = ("cut", "stall", "kill")


class Rig:
    """A cluster that booted with GATES, and a client that reaches it through a proxy."""

    def __init__(self, cluster, proxy, folder, **sections):
        self.cluster, self.proxy, self.folder = cluster, proxy, Path(folder)
        self.config = cluster.config(
            folder, ssh={"port": proxy.port}, slurm={"bin_dir": "/opt/gates"}, **sections
        )

    def arguments(self, key, *options):
        return ["submit", "--key", key, "--wrap", f"echo {key} >>ran", "--", "-J", key, *options]

    def submit(self, key, *options, status=0):
        return remote_slurm(self.config, *self.arguments(key, *options), status=status)

    def start(self, key, *options, gate=None):
        """Begin a submission, and return its process once it waits at the gate."""
        self.cluster.sh(f"cd /run/gates; rm -f failed; {f': >{gate}' if gate else ''}")
        line = command_line(self.config, *self.arguments(key, *options))
        client = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        if gate:
            until(lambda: self.has("reached") or client.poll() is not None, interval=0.05)
            assert client.poll() is None, client.communicate()
        return client

    def has(self, flag):
        return self.cluster.run(f"test -e /run/gates/{flag}").returncode == 0

    def open_gate(self):
        self.cluster.sh("rm -f /run/gates/reached")

    def wait_for_wrappers(self):
        until(lambda: self.cluster.run("pgrep -f '^/bin/sh /opt/gates/'").returncode == 1)

    def kill_at(self, gate, key, *options):
        """Kill the client at a gate, and let the command behind the gate finish."""
        kill(self.start(key, *options, gate=gate))
        self.open_gate()
        self.wait_for_wrappers()

    @contextmanager
    def store_locked(self):
        with closing(sqlite3.connect(self.folder / "state/store.sqlite", timeout=60)) as store:
            store.execute("BEGIN IMMEDIATE")
            yield

    def jobs(self, key):
        """The state and reason of each job that was made for a key, by id."""
        rows = self.cluster.sh(f"squeue -h -t all -n {key} -o '%i %T %r'").splitlines()
        return dict(row.split(" ", 1) for row in rows)

    def runs(self):
        return Counter(self.cluster.sh("cat ran 2>/dev/null || :", "alice").split())

    def trial(self, key, step, fault, chance):
        """Returns the first try's exit status and the key's job id."""
        client = self.start(key, gate=STEPS[step])
        if step.startswith("commit"):
            with self.store_locked():
                self.open_gate()
                self.wait_for_wrappers()
                self._inflict(fault, client)
        else:
            time.sleep(chance.uniform(0, 1.5) if step == "any-time" else 0)
            self._inflict(fault, client)
        # Left shut, the gate lets the first try's command land only after the retry has finished.
        if fault == "stall" or chance.random() < 0.5:
            self.open_gate()
        if fault == "stall":
            until(lambda: self.has("failed") or client.poll() is not None)
            self.cluster.daemon("resume", "slurmctld")
        first, said = client.communicate(timeout=180)
        assert client.returncode in (0, 3, 5, -9), said
        assert "Traceback" not in said, said
        job = until(lambda: self.submit(key, status=None).stdout.strip())
        assert first.strip() in ("", job), f"{key} gave both {first} and {job}"
        self.open_gate()
        self.wait_for_wrappers()
        return client.returncode, job

    def _inflict(self, fault, client):
        if fault == "cut":
            self.proxy.cut()
        elif fault == "stall":
            self.cluster.daemon("pause", "slurmctld")
        else:
            client.kill()

    def verify(self, jobs):
        """Each key's job ran once, and one more submit cancels the twins. Returns their count."""
        self.submit(next(iter(jobs)))
        until(lambda: not self.cluster.sh(f"squeue -h -n {','.join(jobs)}"), timeout=180)
        runs, twins = self.runs(), 0
        assert {key: runs[key] for key in jobs} == dict.fromkeys(jobs, 1)
        for key, job in jobs.items():
            made = self.jobs(key)
            assert made.pop(job).startswith("COMPLETED"), key
            assert all(state.startswith("CANCELLED") for state in made.values()), (key, made)
            twins += len(made)
        return twins


def kill(client):
    client.kill()
    client.communicate()


def main(count=216, release="26.05"):
    chance, jobs, statuses = random.Random(1), {}, Counter()
    cases = itertools.cycle(itertools.product(STEPS, FAULTS))
    settings = SETTINGS | {"MinJobAge": "86400"}
    with (
        Cluster(release, settings=settings, before_boot=GATES) as cluster,
        Proxy(cluster.port) as proxy,
        tempfile.TemporaryDirectory() as folder,
    ):
        rig = Rig(cluster, proxy, folder)
        for number, (step, fault) in enumerate(itertools.islice(cases, int(count))):
            key = f"{step}.{fault}.{number}"
            status, jobs[key] = rig.trial(key, step, fault, chance)
            statuses[status] += 1
            print(f"{key}: first try ended with {status}, job {jobs[key]}", flush=True)
        twins = rig.verify(jobs)
    print(f"{len(jobs)} submissions each ran once, and {twins} twins were cancelled unstarted.")
    print("First tries by exit status:", dict(statuses))
