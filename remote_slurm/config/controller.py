"""The `controller` section."""

from typing import Annotated, Literal

from attrs import frozen

from remote_slurm.config.rules import Duration, Positive, Text, duration


@frozen(kw_only=True)
class ControllerSettings:
    """Which jobs the controller follows, how often it looks, and where it may act."""

    poll_interval: Annotated[float, duration(least=1)] = 15
    follow: Literal["opted_in", "all"] = "opted_in"
    mode: Literal["observe", "act"] = "observe"
    partitions: tuple[Text, ...] = ()
    users: tuple[Text, ...] = ()
    environment: Text = "unspecified"
    detail_budget: Positive = 200
    log_discovery_timeout: Duration = 2
    log_refresh_interval: Duration = 300
