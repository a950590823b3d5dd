"""Two proofs that do not belong in CI.

python -m integration.recovery_proof defaults   Slurm's own delays and credential lifetime
python -m integration.recovery_proof burst 100  so many jobs fail together
"""

import re
import statistics
import sys
import tempfile
import time
from datetime import datetime

from integration.cluster import Cluster, running_controller, until
from integration.recovery_kit import ACT, FAILS_ONCE, configure, events_of, policy, queued, settled

# The first requeuehold is lost on its way to slurmctld, which nobody can know.
LOSES_ONE = b"""#!/bin/sh
if [ "$1" = requeuehold ] && mkdir /tmp/lost 2>/dev/null; then
    echo "Socket timed out on send/recv operation for job $2" >&2
    exit 1
fi
exec /usr/bin/scontrol "$@"
"""


def defaults(folder):
    with Cluster(settings={"AuthInfo": None, "MinJobAge": 900}) as cluster:
        cluster.sh("install -D /dev/stdin /opt/site/scontrol", stdin=LOSES_ONE)
        sections = {"controller": {"partitions": ["main"]}, "slurm": {"bin_dir": "/opt/site"}}
        config = cluster.config(folder, **sections)
        with running_controller(config, *ACT):
            job = cluster.sbatch(policy(), f"--wrap={FAILS_ONCE}")
            until(lambda: events_of(config, "recovery.verdict", job))
            lost = time.time()
            until(lambda: queued(cluster, job, "RestartCnt:") == "1", timeout=600, interval=2)
            requeued = time.time()
            cluster.wait_for(job, "COMPLETED", timeout=400)
            (advice,) = settled(config, job)
        assert (advice.status, queued(cluster, job)) == ("converged", "1|COMPLETED")
        waited = int(queued(cluster, job, "StartTime:")) - int(queued(cluster, job, "SubmitTime:"))
        print(
            f"a lost requeue was replaced after {requeued - lost:.0f} s; the job waited {waited} s"
        )
        assert requeued - lost > 350
        assert waited >= 120


def burst(folder, count):
    wide = "sed -i 's/CPUs=8 RealMemory=4000/CPUs=256 RealMemory=64000/' /etc/slurm/slurm.conf"
    with Cluster(before_boot=wide) as cluster:
        recovery = {"breaker": {"failures": 0}, "max_actions_per_tick": count}
        config = configure(cluster, folder, recovery=recovery)
        with running_controller(config, *ACT):
            gate = "flock gate sh -c 'until [ -e open ]; do sleep 0.1; done'"
            cluster.sh(f"setsid -f {gate} >/dev/null 2>&1", "alice")
            array = cluster.sbatch(policy(), f"--array=1-{count}", "--wrap=flock -s gate false")
            until(lambda: len(events_of(config, "attempt.running")) >= count, timeout=300)
            cluster.sh("sleep 10; touch open", "alice")
            for task in range(1, count + 1):
                settled(config, f"{array}_{task}")
        log = cluster.sh("cat /var/log/slurm/slurmctld.log").splitlines()

    def moments(words):
        found = [re.match(r"\[(.*?)\].*JobId=(\w+)", line) for line in log if words in line]
        return {match[2]: datetime.fromisoformat(match[1]).timestamp() for match in found}

    ended, requeued = moments("WEXITSTATUS 1"), moments("Requeuing JobId")
    delays = [requeued[job] - at for job, at in ended.items()]
    print(f"{len(delays)} jobs, polled each second: from failure to requeue")
    print(f"median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"defaults": defaults, "burst": burst}[sys.argv[1]](scratch, *map(int, sys.argv[2:]))
