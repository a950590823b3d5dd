"""Derives a release's key sets from slurmrestd's OpenAPI description."""

from typing import Any

from remote_slurm.decode import releases, reply
from remote_slurm.decode.releases import Keys, Kind
from remote_slurm.model.errors import UnreadableReply

_REPLIES: dict[Kind, str] = {"jobs": "job_info", "accounting": "slurmdbd_jobs", "nodes": "nodes"}


def key_file(description: bytes, parser: str) -> str:
    def keys(schema: dict[str, Any]) -> Keys:
        if "$ref" in schema:
            return keys(schemas[schema["$ref"].rpartition("/")[2]])
        if "items" in schema:
            return keys(schema["items"])
        return {name: keys(member) for name, member in schema.get("properties", {}).items()}

    try:
        schemas = reply.parse(description)["components"]["schemas"]
        trees = {k: keys(schemas[f"{parser}_openapi_{name}_resp"]) for k, name in _REPLIES.items()}
        # Slurm writes these two, but its description leaves them out.
        for use in "requested", "consumed":
            for extreme in "max", "min":
                trees["accounting"]["jobs"]["steps"]["tres"][use][extreme] |= {
                    "node": {},
                    "task": {},
                }
    except KeyError as error:
        raise UnreadableReply(f"slurmrestd's description of {parser} lacks {error}") from None
    return releases.key_file(parser, trees)
