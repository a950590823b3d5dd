"""Values with plain defaults, for tests that care about a few of their fields."""

from remote_slurm.model.attempt import Attempt, State
from remote_slurm.model.job_id import JobId
from remote_slurm.model.records import Node

HOSTILE = "\"'></title><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}%_&#/\x1b\u202e"


def attempt(job_id=1, attempt=0, state=State.PENDING, **fields):
    fields = {"user": "alice", "name": "train", "slurm_state": state.upper()} | fields
    return Attempt(
        cluster="lab", job_id=JobId(job_id), incarnation=0, attempt=attempt, state=state, **fields
    )


def node(name="n1", **fields):
    sizes = {"cpus": 8, "cpus_used": 0, "memory_mb": 4000, "memory_used_mb": 0}
    kind = {"states": ("IDLE",), "reason": None, "partitions": ("main",), "features": ()}
    return Node(name=name, **sizes | kind | {"gres": "gpu:a100:2", "gres_used": ""} | fields)
