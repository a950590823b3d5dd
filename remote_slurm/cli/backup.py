"""`backup`."""

from pathlib import Path

import click

from remote_slurm.cli import output
from remote_slurm.cli.options import config_option, current_config
from remote_slurm.model.errors import StoreError
from remote_slurm.store.backup import back_up
from remote_slurm.store.database import has_store, open_store


@click.command()
@click.argument("file", type=Path)
@config_option
def backup(file: Path) -> None:
    """Copy the store to a new FILE, even while it is in use, and check the copy."""
    config = current_config()
    if not has_store(config):
        raise StoreError(f"there is no store in {config.state_path}, so nothing was copied")
    with open_store(config) as store:
        back_up(store, file)
    output.message(f"Copied the store of {config.cluster} to {file}.")
