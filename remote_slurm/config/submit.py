"""The `submit` section."""

from attrs import frozen


@frozen(kw_only=True)
class SubmitSettings:
    """Defaults for the jobs that we submit."""
