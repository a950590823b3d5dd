"""Short forms of attempts, for tests to compare."""

from integration.commands import json_lines, remote_slurm

POLICY = '--comment={"APS":{"workflow_id":"llm"}}'


def told(attempt):
    return f"{attempt['state']} {attempt['cause'] or ''}".strip()


def stories(config, *arguments):
    """Each job's stored attempts in order, such as {"7": ["failed requeued", "running"]}."""
    found = {}
    for attempt in json_lines(config, "attempts", *arguments):
        found.setdefault(attempt["job_id"], []).append(told(attempt))
    return found


def tick(config):
    """One whole tick, and then the stories."""
    remote_slurm(config, "controller", "--once")
    return stories(config)
