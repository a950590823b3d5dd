"""`python -m integration.format_fixture`: records a small real store of the current format.

Run it once for each new format. The stores of released formats are never made again.
"""

import gzip
import tempfile
from pathlib import Path

from integration.cluster import Cluster, until
from integration.commands import ACT, json_lines, remote_slurm, running_controller
from integration.recovery_kit import configure, policy
from remote_slurm.store.database import FORMAT

TARGET = Path(__file__).parents[1] / f"tests/store/format-{FORMAT}.sqlite.gz"
SCRIPT = """#!/bin/sh
[ "${SLURM_RESTART_COUNT:-0}" = 1 ] || { echo it broke; exit 3; }
"""


def record(cluster, folder):
    """One job has a key, fails and is restarted. One is cancelled. An array waits."""
    config = configure(cluster, folder, controller={"follow": "all"})
    (folder / "train.sh").write_text(SCRIPT)
    options = ["--requeue", "--mem=10", "--gres=gpu:1", policy(workflow_id="llm")]
    with running_controller(config, *ACT):
        remote_slurm(config, "submit", folder / "train.sh", "--key", "first", "--", *options)
        doomed = cluster.sbatch("--hold", "--mem=10", "--wrap=true")
        cluster.sbatch("--hold", "--mem=10", "--array=1-9", "--wrap=true")
        remote_slurm(config, "cancel", doomed)
        expected = ["failed", "succeeded", "cancelled", "pending"]
        until(lambda: [a["state"] for a in json_lines(config, "attempts")] == expected)
    remote_slurm(config, "controller", "--once")
    remote_slurm(config, "backup", folder / "copy")
    TARGET.write_bytes(gzip.compress((folder / "copy").read_bytes(), mtime=0))


if __name__ == "__main__":
    with Cluster() as running, tempfile.TemporaryDirectory() as scratch:
        record(running, Path(scratch))
