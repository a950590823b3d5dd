"""The `rest` section."""

from attrs import frozen


@frozen(kw_only=True)
class RestSettings:
    """How to reach slurmrestd."""
