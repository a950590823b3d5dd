"""An event as every destination, `events --json` and the API give it."""

import json
from typing import Any

from remote_slurm.model.event import Event
from remote_slurm.model.serial import timestamp

OPENING = b'{"specversion":'


def cloud_event(event: Event) -> dict[str, Any]:
    return {
        "specversion": "1.0",
        "id": event.id,
        "source": f"/remote-slurm/{event.cluster}",
        "type": event.type,
        **({"subject": event.job_id} if event.job_id else {}),
        "time": timestamp(event.time),
        # The sequence extension is text that sorts in order.
        "sequence": f"{event.sequence:020}",
        "datacontenttype": "application/json",
        "data": event.data,
    }


def encoded(event: Event) -> bytes:
    """One line of ASCII, which starts with `OPENING`."""
    return json.dumps(cloud_event(event), separators=(",", ":")).encode()
