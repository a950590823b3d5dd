"""Reads secrets from files. No message repeats what a file holds."""

import base64
import re
from pathlib import Path

from remote_slurm.config.document import read_text
from remote_slurm.model.errors import ConfigError

_LIMIT = 16384


def read_token(path: Path) -> str:
    token = read_text(path, _LIMIT).strip()
    if not re.fullmatch("[!-~]+", token):
        raise ConfigError(f"{path} must hold one token, in ASCII and with no spaces")
    return token


def read_signing_keys(path: Path) -> list[bytes]:
    """One key a line: `whsec_` and its base64, or else the line's own bytes."""
    lines = [line.strip() for line in read_text(path, _LIMIT).split("\n") if line.strip()]
    try:
        keys = [
            base64.b64decode(line[6:] + "=" * (-len(line[6:]) % 4), validate=True)
            if line.startswith("whsec_")
            else line.encode()
            for line in lines
        ]
    except ValueError:
        raise ConfigError(f"{path} has a secret that is not base64 after its whsec_") from None
    if not keys or not all(keys):
        raise ConfigError(f"{path} holds no secret")
    return keys
