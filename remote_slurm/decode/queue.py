"""The census: one row of squeue's text for each job."""

import functools

from remote_slurm.decode import states, text, tres
from remote_slurm.model.attempt import Attempt, changed
from remote_slurm.model.errors import UnreadableReply
from remote_slurm.model.records import SetAside

FIELDS = (
    "JobArrayID",
    "RestartCnt|State|exit_code|SubmitTime|StartTime|EndTime|NodeList|tres-alloc|UserName",
    *("Partition", "Account", "Reason", "Comment", "Name"),
)


def queue_row(row: bytes, cluster: str) -> Attempt | SetAside:
    """A row from `Table.squeue_rows`."""
    id, _, rest = row.decode(errors="replace").partition("\0")
    shared, _, name = rest.rpartition("\0")
    if row.count(0) != len(FIELDS) - 1 or not id[:1].isdigit():
        raise UnreadableReply(f"squeue's row {row[:200]!r} is not a job with {len(FIELDS)} fields")
    try:
        return changed(_alike(shared, cluster), job_id=states.job_id(id), name=name)
    except ValueError as error:
        return SetAside(job_id=id, problem=f"in squeue's text, {error}")


@functools.lru_cache(256)
def _alike(fields: str, cluster: str) -> Attempt:
    """Large queues come from sweeps, whose neighbouring rows differ only in id and name."""
    columns, partition, account, reason, comment = fields.split("\0")
    if len(own := columns.split("|")) != FIELDS[1].count("|") + 1:
        raise UnreadableReply(f"squeue printed {columns!r:.200} for {FIELDS[1]}")
    restarts, state, exit, submit, start, end, nodes, resources, user = own
    return states.attempt(
        cluster=cluster,
        id="1",
        restarts=text.number("RestartCnt", restarts),
        user=user,
        name="",
        flags=(state,),
        reason=reason,
        exit=text.exit_status(exit),
        times=(
            text.seconds("SubmitTime", submit),
            text.seconds("StartTime", start),
            text.seconds("EndTime", end),
        ),
        partition=partition,
        account="" if account == "(null)" else account,
        nodes=nodes,
        resources=tres.resources(resources),
        comment="" if comment == "(null)" else comment,
    )
