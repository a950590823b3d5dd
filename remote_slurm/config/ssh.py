"""The `ssh` and `slurm` sections: how to reach the login node, and Slurm on it."""

from attrs import frozen

from remote_slurm.config.rules import AbsolutePath, Port, RemotePath, Text


@frozen(kw_only=True)
class SshSettings:
    """How to log in, and which host keys to trust."""

    host: Text
    port: Port = 22
    user: Text | None = None
    identity_file: AbsolutePath | None = None
    host_keys: tuple[Text, ...]


@frozen(kw_only=True)
class SlurmSettings:
    """Where Slurm's commands are on the login node, and the environment that they run in."""

    bin_dir: RemotePath | None = None
