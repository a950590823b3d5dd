"""From a failure to its requeue, by slurmctld's own log, when it comes just after a poll."""

import re
import shlex
import sqlite3
import statistics
from contextlib import closing
from datetime import datetime

from integration.bench.measure import ROOMY, link, report
from integration.cluster import Cluster, until
from integration.commands import running_controller

POLL = 10
POLICY = '--comment={"APS":{"mode":"act","auto_resume_mode":"requeue"}}'


def fail_together(cluster, store, count):
    """The longest that any job waited, in milliseconds."""

    def ask(sql):
        with closing(sqlite3.connect(store)) as connection:
            return connection.execute(sql).fetchone()[0]

    sbatch = shlex.join(["sbatch", "--parsable", POLICY, "--wrap=sleep 7777"])
    ids = cluster.sh(f"seq {count} | xargs -I@ {sbatch}", "alice").split()
    until(lambda: ask("SELECT count(*) FROM attempts WHERE state = 'running'") == count, 300)
    cluster.sh(f"until [ $(pgrep -cxf 'sleep 7777') = {count} ]; do sleep 0.2; done")
    last = ask(poll := "SELECT value FROM facts WHERE name = 'last_good_poll'")
    until(lambda: ask(poll) != last, interval=0.01)
    log = "/var/log/slurm/slurmctld.log"
    lines = cluster.sh(
        f"n=$(wc -l <{log}); pkill -xf 'sleep 7777'; sleep {POLL + 3}; "
        f"until [ $(tail -n +$n {log} | grep -c Requeuing) -ge {count} ]; do sleep 1; done; "
        f"scancel -u alice; tail -n +$n {log}"
    )

    def when(pattern):
        return datetime.fromisoformat(re.search(rf"\[(\S+)\] {pattern}\b", lines)[1])

    waits = [when(f"Requeuing JobId={id}") - when(f"_job_complete: JobId={id}") for id in ids]
    return max(waits).total_seconds() * 1000


def main():
    for round_trip in 0, 50:
        with Cluster(before_boot=ROOMY) as cluster, link(cluster, round_trip) as way:
            config = cluster.config(
                way.folder,
                ssh={"port": way.port},
                controller={"poll_interval": f"{POLL}s", "partitions": ["main"]},
                recovery={"breaker": {"failures": 0}, "bad_nodes": {"max_excluded": 0}},
            )
            store = way.folder / "state/store.sqlite"
            with running_controller(config, "--mode=act", "--acknowledge-actions"):
                figures = {
                    f"the slowest of {count}": statistics.median(
                        fail_together(cluster, store, count) for _ in range(3)
                    )
                    for count in (1, 100)
                }
            report(f"Failure to requeue, polling every {POLL} s, {way.name}", figures)
