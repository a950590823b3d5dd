"""The library: every example in its manual, and what those leave out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from remote_slurm import Block, JobSpec, Refused, State, connect

MANUAL = (Path(__file__).parent.parent / "docs/python.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
# A notebook's kernel runs each cell inside its own asyncio loop.
KERNEL = """
import asyncio, sys
async def kernel(names={}):
    for cell in sys.argv[1].split("# %%"):
        exec(cell, names)
        await asyncio.sleep(0)
asyncio.run(kernel())
"""


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs_and_prints_no_warning(cluster, tmp_path, example):
    code = [KERNEL, example] if "# %%" in example else [example]
    environment = os.environ | {"REMOTE_SLURM_CONFIG": str(cluster.config(tmp_path))}
    done = subprocess.run(
        [sys.executable, "-c", *code], env=environment, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_jobs_life_through_the_other_methods(cluster, tmp_path):
    script = "trap 'echo signalled' USR1; echo ready; while :; do sleep 0.1; done"
    with connect(cluster.settings(tmp_path)) as lab:
        job = lab.submit(JobSpec(command=script, options=["--requeue"]))
        pieces = lab.follow(job)
        assert next(pieces) == b"ready\n"
        lab.signal(job, "USR1", to="batch")
        assert next(pieces) == b"signalled\n"
        (first,) = lab.get(int(job.job_id))
        assert first in lab.jobs(user="alice")
        assert [lab.requeue(first)[0].attempt for _ in range(2)] == [1, 1]
        next(attempt for attempt in lab.watch(first) if attempt.state is State.RUNNING)
        assert [attempt.attempt for attempt in lab.attempts(first)] == [0, 1]
        assert lab.cancel(first)[0].state is State.CANCELLED
        with pytest.raises(Refused, match="cancelled"):
            lab.requeue(job)
        later = lab.submit(JobSpec(command="true", options=["--begin=now+1hour"]))
        assert lab.hold(later)[0].blocked is Block.USER_HOLD
        assert [node.name for node in lab.nodes()] == ["n1", "n2", "n3", "n4"]
