"""More login nodes: further sshd processes in a cluster's container, each with its own keys."""

import shlex
import socket
import subprocess
import uuid
from collections import Counter
from contextlib import asynccontextmanager, contextmanager

import pytest

from remote_slurm.cluster.environment import setup_script
from remote_slurm.config.settings import load_config
from remote_slurm.transport.base import Command
from remote_slurm.transport.opening import open_transport

PORTS = (2201, 2202)
"""Give these to `Cluster(ports=...)`."""
each_ssh = pytest.mark.parametrize("transport", ["ssh", "openssh"])


def sh(script, *arguments, **options):
    return Command(["sh", "-c", script, "sh", *arguments], **options)


@asynccontextmanager
async def opened(settings, counters=None, *, spare=False):
    config = load_config(settings)
    counters = Counter() if counters is None else counters
    async with open_transport(config, setup_script(config.slurm), counters, spare=spare) as it:
        yield it


async def whoami(settings):
    async with opened(settings) as transport:
        return (await transport.read([Command(["id", "-un"])]))[0].stdout.decode().strip()


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Key:
    """A new key pair in files."""

    def __init__(self, folder, kind="ed25519", passphrase=""):
        self.file = folder / f"key-{uuid.uuid4().hex[:8]}"
        self.public_file = self.file.with_suffix(".pub")
        self.certificate = folder / f"{self.file.name}-cert.pub"
        size = ["-b", "2048"] if kind == "rsa" else []
        _keygen("-t", kind, *size, "-a", "2", "-N", passphrase, "-C", "", "-f", self.file)
        self.public = self.public_file.read_text().strip()
        self.fingerprint = _keygen("-l", "-f", self.public_file).split()[1]
        self.short = f"{self.public.split()[0]} {self.fingerprint}"

    def sign(self, key, name, *, host=False, valid="-5m:+1d"):
        options = ["-h"] if host else []
        _keygen("-s", self.file, "-I", "test", "-n", name, "-V", valid, *options, key.public_file)
        return key


def _keygen(*arguments):
    command = ["ssh-keygen", "-q", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Node:
    def __init__(self, cluster, inner_port, folder):
        self.cluster = cluster
        self.inner_port = inner_port
        self.port = cluster.ports[inner_port]
        self.folder = folder

    def log(self):
        return self.cluster.sh(f"cat {self.folder}/log")


@contextmanager
def login_node(cluster, *keys, options=(), files=None, slot=0):
    """An sshd with these host keys. In `options`, @ is the folder that holds `files`."""
    folder = f"/run/sshd-{uuid.uuid4().hex[:8]}"
    files = dict(files or {})
    lines = [*options, f"Port {PORTS[slot]}", "PidFile @/pid", "LogLevel VERBOSE"]
    for index, key in enumerate(keys):
        files[f"host{index}"] = key.file.read_text()
        lines.append(f"HostKey @/host{index}")
        if key.certificate.exists():
            files[f"host{index}-cert.pub"] = key.certificate.read_text()
            lines.append(f"HostCertificate @/host{index}-cert.pub")
    lines += ["PerSourcePenalties no", "PasswordAuthentication no", "UsePAM yes"]
    lines += ["KbdInteractiveAuthentication no"]
    files["config"] = "\n".join(lines).replace("@/", f"{folder}/")
    writes = [f"printf %s {shlex.quote(text)} >{name}" for name, text in files.items()]
    start = f"/usr/sbin/sshd -f {folder}/config -E {folder}/log </dev/null >/dev/null 2>&1"
    wait = "timeout 60 sh -c 'until [ -s pid ]; do sleep 0.02; done'"
    cluster.sh("\n".join([f"mkdir {folder}; cd {folder}", *writes, "chmod 600 host*", start, wait]))
    try:
        yield Node(cluster, PORTS[slot], folder)
    finally:
        stop = f"pid=$(cat {folder}/pid); kill $pid; while [ -e /proc/$pid ]; do sleep 0.02; done"
        cluster.sh(stop)


@contextmanager
def profile(cluster, text, user="alice"):
    """What bash runs at the start of each of the user's sessions."""
    cluster.sh("cat >.bashrc", user, text.encode())
    try:
        yield
    finally:
        cluster.sh("rm .bashrc", user)
