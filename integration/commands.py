"""Runs the real `remote-slurm` command, as its users do."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from integration.cluster import until

ACT = ("--mode", "act", "--acknowledge-actions")


def command_line(config, *arguments):
    return [sys.executable, "-m", "remote_slurm", "-c", str(config), *map(str, arguments)]


def remote_slurm(config, *arguments, status=0, **options):
    """Run the real command, and check its exit status unless that is None."""
    options = {"capture_output": True, "text": True, "timeout": 180} | options
    done = subprocess.run(command_line(config, *arguments), check=False, **options)
    assert "Traceback" not in str(done.stderr), done.stderr
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stderr}{done.stdout}"
    return done


def json_lines(config, *arguments):
    """The objects that a command prints with --json."""
    lines = remote_slurm(config, *arguments, "--json").stdout.splitlines()
    return [json.loads(line) for line in lines]


@contextmanager
def running_controller(config, *arguments):
    """A controller that must end cleanly on SIGTERM. Its output is in files beside the config."""
    log = Path(config).with_name("controller.log")
    with log.open("a") as errors, log.with_suffix(".out").open("a") as events:
        earlier = log.read_text().count('"started"')
        command = command_line(config, "controller", *arguments)
        process = subprocess.Popen(command, stdout=events, stderr=errors, stdin=subprocess.DEVNULL)
    try:
        until(lambda: log.read_text().count('"started"') > earlier or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        status = process.wait(60)
    assert status == 0, log.read_text()
