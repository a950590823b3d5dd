"""The routes."""

from collections import Counter

from starlette.applications import Starlette

from remote_slurm.config.settings import Config


def application(config: Config, counters: Counter[str]) -> Starlette:
    return Starlette()
