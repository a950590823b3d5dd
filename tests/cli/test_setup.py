import json
import socket

import pytest
from click.testing import CliRunner

from remote_slurm.cli.setup import init
from remote_slurm.config.ssh import HostKey, SshSettings
from remote_slurm.model.errors import UsageError
from remote_slurm.transport.route import load_asyncssh
from tests.keys import Key


@pytest.fixture
def key(tmp_path, monkeypatch):
    """A user with an empty home, and a host that offers this key."""
    made = Key(tmp_path)
    offered = [HostKey.parse(made.public)]
    load_asyncssh()
    monkeypatch.setattr("remote_slurm.transport.keyscan.offered_keys", lambda *_: offered)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return made.file


def run(key, *arguments):
    config = key.with_name("config.json")
    words = ["-c", config, *arguments]
    done = CliRunner().invoke(init, list(map(str, words)), input="yes\n", catch_exceptions=False)
    assert f"`remote-slurm -c {config} doctor`" in done.output
    return json.loads(config.read_text())["ssh"]


def test_an_ssh_url_is_read_as_ssh_reads_it(key):
    ssh = run(key, "ssh://alice@127.0.0.1:1", "-i", key)
    assert (ssh["user"], ssh["host"], ssh["port"]) == ("alice", "127.0.0.1", 1)


def test_a_public_key_will_not_do_without_an_agent(key):
    with pytest.raises(UsageError, match="not a private key"):
        run(key, "alice@127.0.0.1:1", "-i", key.with_suffix(".pub"))


def test_an_interactive_login_gets_the_agent_that_holds_the_only_key(key, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", agent := str(key.with_name("agent")))
    assert run(key, "alice@127.0.0.1:1", "--interactive")["agent_socket"] == agent


def test_a_name_that_does_not_resolve_may_be_an_alias(key):
    from remote_slurm.transport.asyncssh_login import no_answer

    error = no_answer("hpc:22", socket.gaierror(-2, "Name not known"), SshSettings(host="hpc"))
    assert "Name not known (aliases in ~/.ssh/config are not read)" in str(error)
