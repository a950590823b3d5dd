"""`learn`."""

from pathlib import Path

import click

from remote_slurm.cli import output
from remote_slurm.cli.options import config_option, current_config


@click.command()
@click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path)
)
@config_option
def learn(folder: Path) -> None:
    """Write the key sets of the cluster's Slurm release to FOLDER/RELEASE.txt.

    To support that release, give remote_slurm/decode/keys in a checkout as FOLDER, and install from
    there. The login node needs the slurmrestd program, but no running slurmrestd.
    """
    import trio

    from remote_slurm.cluster import learning
    from remote_slurm.cluster.connection import open_connection

    async def ask() -> tuple[str, str]:
        async with open_connection(current_config()) as connection:
            return await learning.learn(connection.shell("learn").read)

    release, keys = trio.run(ask)
    (folder / f"{release}.txt").write_text(keys)
    output.message(f"Wrote {folder / release}.txt")
