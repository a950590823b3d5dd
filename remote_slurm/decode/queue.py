"""The census: one row of squeue's text for each job."""

from remote_slurm.decode import states, text, tres
from remote_slurm.model.attempt import Attempt
from remote_slurm.model.errors import UnreadableReply
from remote_slurm.model.records import SetAside

FIELDS = (
    *("JobArrayID", "RestartCnt", "UserName", "State", "Reason", "exit_code"),
    *("SubmitTime", "StartTime", "EndTime", "Partition", "Account", "NodeList", "tres-alloc"),
    *("Name", "Comment"),
)


def queue_row(row: bytes, cluster: str) -> Attempt | SetAside:
    """A row from `Table.squeue_rows`."""
    fields = row.decode(errors="replace").split("\0")
    if len(fields) != len(FIELDS) or not fields[0][:1].isdigit():
        raise UnreadableReply(f"squeue's row {row[:200]!r} is not a job with {len(FIELDS)} fields")
    id, restarts, user, state, reason, exit, submit, start, end, *rest = fields
    partition, account, nodes, resources, name, comment = rest
    try:
        return states.attempt(
            cluster=cluster,
            id=id,
            restarts=text.number("RestartCnt", restarts),
            user=user,
            name=name,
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
    except ValueError as error:
        return SetAside(job_id=id, problem=f"in squeue's text, {error}")
