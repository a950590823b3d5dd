"""Nodes from JSON."""

from remote_slurm.decode.reply import Fields, read_reply
from remote_slurm.model.errors import UnreadableReply
from remote_slurm.model.records import Node


def nodes(data: bytes, release: str) -> list[Node]:
    try:
        return [
            Node(
                name=node.text("name"),
                states=tuple(node.texts("state")),
                reason=node.text("reason") or None,
                partitions=tuple(node.texts("partitions")),
                features=tuple(node.texts("features")),
                cpus=node.get("cpus", int),
                cpus_used=node.get("alloc_cpus", int),
                memory_mb=node.get("real_memory", int),
                memory_used_mb=node.get("alloc_memory", int),
                gres=node.text("gres"),
                gres_used=node.text("gres_used"),
            )
            for node in Fields(read_reply(data, release, "nodes"), "").records("nodes")
        ]
    except ValueError as error:
        raise UnreadableReply(f"cannot read the JSON of Slurm {release}: {error}") from None
