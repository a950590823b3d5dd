"""The `recovery` section."""

from attrs import frozen

from remote_slurm.config.rules import Duration


@frozen(kw_only=True)
class RecoverySettings:
    """The site's limits on recovery."""

    backoff: Duration = 30
