"""The `rest` section."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from attrs import frozen

from remote_slurm.config.rules import (
    PORT,
    AbsolutePath,
    Duration,
    Flag,
    RemotePath,
    Text,
    duration,
    integer,
    text,
)

_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])"
_URL = text(
    f"https?://{_HOST}(?::{PORT})?(?:/[A-Za-z0-9._~/-]*)?|unix:/.+",
    "an address such as http://127.0.0.1:6820, https://api.example.org or unix:/run/rest.sock",
)
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
_EXPOSED = rf"^http://(?!(?:localhost|127(?:\.{_BYTE}){{3}}|\[::1\])(?:[:/]|$))"
_USER = text(r"[A-Za-z0-9_][A-Za-z0-9_.@$-]*", "a user name", longest=256)
_Id = Annotated[int, integer(0, 2**32 - 2)]


def _matches(key: str, pattern: str) -> dict[str, Any]:
    return {"properties": {key: {"pattern": pattern}}, "required": [key]}


@frozen(kw_only=True)
class Identity:
    """Claims for use_jwt_client_ids. All are required, since Slurm ignores an incomplete set."""

    uid: _Id
    gid: _Id
    gids: tuple[_Id, ...]
    gecos: Text
    dir: RemotePath
    shell: RemotePath


@frozen(kw_only=True)
class RestSettings:
    """How to reach slurmrestd, and where its tokens come from."""

    url: Annotated[str, _URL]
    tunnel: Flag = True
    ca_file: AbsolutePath | None = None
    timeout: Duration = 120
    user: Annotated[str, _USER] | None = None
    home: RemotePath | None = None
    token_file: AbsolutePath | None = None
    key_file: AbsolutePath | None = None
    identity: Identity | None = None
    token_lifetime: Annotated[float, duration(least=2)] = 1800

    SCHEMA: ClassVar[Mapping[str, Any]] = {
        "dependentRequired": {"key_file": ["user"], "identity": ["key_file"]},
        "allOf": [
            {"not": {"required": ["token_file", "key_file"]}},
            {"not": {"required": ["token_file", "token_lifetime"]}},
            {
                "if": _matches("url", "^https:"),
                "then": {"required": ["ca_file"]},
                "else": {"not": {"required": ["ca_file"]}},
            },
            {
                "if": _matches("url", _EXPOSED),
                "then": {"properties": {"tunnel": {"const": True}}},
            },
        ],
    }

    @staticmethod
    def conflicts(raw: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        url = str(raw.get("url"))
        if url.startswith("https:") != ("ca_file" in raw):
            yield "ca_file", "needs an https url" if "ca_file" in raw else "is required for https"
        if re.match(_EXPOSED, url) and raw.get("tunnel") is False:
            yield "url", "plain HTTP would expose the token: use https, the tunnel or loopback"
        for key, needed in ("key_file", "user"), ("identity", "key_file"):
            if key in raw and needed not in raw:
                yield needed, f"is required by {key}"
        for key in "key_file", "token_lifetime":
            if key in raw and "token_file" in raw:
                yield key, "has no use with token_file"

    @property
    def leaves_host_in_clear(self) -> bool:
        """Whether the far end of the tunnel passes plain HTTP on to another host."""
        return bool(re.match(_EXPOSED, self.url))


def login_conflicts(raw: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """For the whole configuration: what the `rest` section needs of the others."""
    rest = raw.get("rest")
    if isinstance(rest, dict) and "ssh" not in raw:
        if rest.get("tunnel") is not False:
            yield "rest/tunnel", "must be false when there is no `ssh` section"
        if raw.get("transport") != "local" and not rest.keys() & {"token_file", "key_file"}:
            yield "rest", "needs token_file or key_file when there is no login to mint tokens on"


LOGIN_SCHEMA = {
    "if": {"not": {"required": ["ssh"]}},
    "then": {
        "properties": {
            "rest": {"properties": {"tunnel": {"const": False}}, "required": ["tunnel"]}
        },
        "anyOf": [
            _matches("transport", "^local$"),
            {"properties": {"rest": {"required": ["token_file"]}}},
            {"properties": {"rest": {"required": ["key_file"]}}},
        ],
    },
}
