"""`python -m integration.format_fixture`: records a small real store of the current format.

Run it once for each new format. The stores of released formats are never made again.
"""

import gzip
import json
import subprocess
import tempfile
from pathlib import Path

from integration.cluster import Cluster, until
from integration.commands import command_line, json_lines, remote_slurm
from remote_slurm.store.database import FORMAT

TARGET = Path(__file__).parents[1] / f"tests/store/format-{FORMAT}.sqlite.gz"
POLICY = {"workflow_id": "llm", "mode": "act", "auto_resume_mode": "requeue"}
SCRIPT = """#!/bin/sh
[ "${SLURM_RESTART_COUNT:-0}" = 1 ] || { echo it broke; exit 3; }
"""


def record(cluster, folder):
    """One job has a key, fails and is restarted. One is cancelled. An array waits."""
    acting = {"poll_interval": "1s", "partitions": ["main"], "follow": "all"}
    config = cluster.config(folder, controller=acting, recovery={"backoff": "1s"})
    (folder / "train.sh").write_text(SCRIPT)
    options = ["--requeue", "--mem=10", "--gres=gpu:1", f"--comment={json.dumps({'APS': POLICY})}"]
    command = command_line(config, "controller", "--mode", "act", "--acknowledge-actions")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as controller:
        try:
            remote_slurm(config, "submit", folder / "train.sh", "--key", "first", "--", *options)
            doomed = cluster.sbatch("--hold", "--mem=10", "--wrap=true")
            cluster.sbatch("--hold", "--mem=10", "--array=1-9", "--wrap=true")
            remote_slurm(config, "cancel", doomed)
            expected = ["failed", "succeeded", "cancelled", "pending"]
            until(lambda: [a["state"] for a in json_lines(config, "attempts")] == expected)
        finally:
            controller.terminate()
    remote_slurm(config, "controller", "--once")
    remote_slurm(config, "backup", folder / "copy")
    TARGET.write_bytes(gzip.compress((folder / "copy").read_bytes(), mtime=0))


if __name__ == "__main__":
    with Cluster() as running, tempfile.TemporaryDirectory() as scratch:
        record(running, Path(scratch))
