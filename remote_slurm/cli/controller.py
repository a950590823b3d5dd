"""`controller`."""

import click

from remote_slurm.cli.options import config_option, current_config
from remote_slurm.model.errors import ConfigError, UsageError


@click.command()
@click.option("--once", is_flag=True, help="One whole tick, with its detail and delivery.")
@click.option(
    "--mode", type=click.Choice(["observe", "act"]), help="Overrides controller.mode (observe)."
)
@click.option("--acknowledge-actions", is_flag=True, help="Agree that act mode changes jobs.")
@config_option
def controller(once: bool, mode: str | None, acknowledge_actions: bool) -> None:
    """Follow jobs, publish their attempts and, in act mode, recover them."""
    import trio

    from remote_slurm.cli.logging import start_logging
    from remote_slurm.controller.service import run_controller

    config = current_config()
    acting = (mode or config.controller.mode) == "act"
    if acting and not acknowledge_actions:
        raise UsageError("act mode requeues and cancels jobs. Add --acknowledge-actions to agree.")
    if acting and not config.controller.partitions:
        raise ConfigError("act mode needs controller.partitions: the partitions where it may act.")
    serve = None
    if config.web and not once:
        from remote_slurm.web import server

        serve = server.serve
    start_logging()
    trio.run(lambda: run_controller(config, acting=acting, once=once, serve=serve))
