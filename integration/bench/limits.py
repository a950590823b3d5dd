"""The time and memory with which input far past each limit is refused."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from integration.cluster import Cluster
from integration.commands import command_line

GIGABYTE = 1 << 30


def refuse(name, config, *arguments):
    began = time.perf_counter()
    with subprocess.Popen(command_line(config, *arguments), stderr=subprocess.PIPE) as process:
        said = " ".join(process.stderr.read().decode().split())
        _, status, usage = os.wait4(process.pid, 0)
    took, status = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    assert status in (1, 2, 5, 6), said
    print(f"  {name:28}{took:6.2f} s{usage.ru_maxrss / 1024:6.0f} MB  exit {status}  {said[:110]}")


def main():
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        config, huge, deep = cluster.config(folder), Path(folder, "huge"), Path(folder, "deep")
        huge.write_text("#!/bin/sh\n" * 1_000_000)
        os.truncate(huge, GIGABYTE)
        deep.write_text("[" * 1_000_000)
        refuse("a 1 GB configuration", huge, "config", "check")
        refuse("a million levels of it", deep, "config", "check")
        refuse("a 1 GB script", config, "submit", huge)
        refuse(
            "a 90 kB comment", config, "submit", "--wrap=true", "--", "--comment=" + "[" * 90_000
        )
        refuse("a 1 GB gres.conf", config, "gres", "check", huge)
        config = cluster.config(folder, slurm={"bin_dir": "/opt/site"})
        for name, program, body in [
            ("a reply without end", "squeue", "exec yes"),
            ("a million levels of JSON", "scontrol", f"yes '{{\"a\":' | head -n {10**6}"),
        ]:
            only = 'case "$*" in *--Format*|*--json*) ;; *) exec /usr/bin/${0##*/} "$@"; esac'
            script = f"#!/bin/sh\n{only}\n{body}\n".encode()
            cluster.sh(f"install -D /dev/stdin /opt/site/{program}", stdin=script)
            refuse(name, config, "jobs")
