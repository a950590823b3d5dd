"""The `publish`, `web` and `store` sections."""

from attrs import frozen

from remote_slurm.config.rules import Text


@frozen(kw_only=True)
class PublishSettings:
    """Where events are delivered."""


@frozen(kw_only=True)
class WebSettings:
    """The read-only API, dashboard and metrics."""

    listen: Text = "127.0.0.1:8642"


@frozen(kw_only=True)
class StoreSettings:
    """How long history is kept."""
