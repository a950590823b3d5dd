import subprocess

import pytest

from remote_slurm.config.settings import load_config
from remote_slurm.model.errors import ConfigError
from remote_slurm.transport.openssh_options import prepare_master
from remote_slurm.transport.route import routes
from tests.keys import Key


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("key"))


def settings(transport="ssh", **ssh):
    ssh = {"host": "login.example.org", "user": "alice"} | ssh
    return load_config({"cluster": "lab", "transport": transport, "ssh": ssh}).ssh


def from_file(folder, data):
    (folder / "known").write_bytes(data.encode())
    return routes(settings(known_hosts_file=str(folder / "known")))[0][0]


def test_our_fingerprint_is_that_of_ssh_keygen(key):
    assert str(settings(host_keys=[key.public]).host_keys[0]) == key.short


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line[:-4],
        lambda line: line[:-1],
        lambda line: line.replace("ssh-ed25519", "ssh-rsa"),
        lambda line: line.split()[1],
        lambda line: "ssh-ed25519 SHA256:short",
    ],
)
def test_a_spoilt_pin_is_refused_with_its_place(key, spoil):
    with pytest.raises(ConfigError, match="/ssh/host_keys/0: "):
        settings(host_keys=[spoil(key.public)])


@pytest.mark.parametrize("ssh", [{"host": "-oProxyCommand=x"}, {"user": "-l"}, {"user": "a b"}])
def test_a_name_cannot_pass_for_an_option(key, ssh):
    with pytest.raises(ConfigError, match="must be a"):
        settings(host_keys=[key.public], **ssh)


def test_every_hop_needs_a_pin(key):
    with pytest.raises(ConfigError, match="/ssh/jump_hosts/0/host_keys: is required"):
        settings(host_keys=[key.public], jump_hosts=[{"host": "bastion"}])


@pytest.mark.parametrize(
    "layout",
    [
        "login.example.org {}",
        "\ufefflogin.example.org {}\r\n\r\n",
        "# site\n\n  LOGIN.Example.org,192.0.2.1\t{} a comment \n",
        "old ssh-dss AAAA\n*.example.org,!test.example.org {}\n",
    ],
)
def test_known_hosts_as_people_save_it(key, tmp_path, layout):
    assert list(map(str, from_file(tmp_path, layout.format(key.public)).pins)) == [key.short]


def test_known_hosts_names_authorities_and_revokes_for_every_host(key, tmp_path):
    stop = from_file(tmp_path, f"@cert-authority * {key.public}\n@revoked [x]:2 {key.public}\n")
    assert [list(map(str, keys)) for keys in stop.keys] == [[], [key.short], [key.short]]


def test_a_known_hosts_line_that_cannot_be_read_is_named(key, tmp_path):
    with pytest.raises(ConfigError, match="line 2 of"):
        from_file(tmp_path, f"* {key.public}\n@revoke * {key.public}\n")


def test_openssh_takes_the_kerberos_and_token_options(key, tmp_path):
    ssh = settings(
        "openssh", host_keys=[key.public], kerberos="delegate", pkcs11_provider="/opt/my token.so"
    )
    argv = prepare_master(tmp_path, routes(ssh)[0], ssh, persist="yes", person=False)
    shown = subprocess.run(
        [argv[0], "-G", *argv[1:]], cwd=tmp_path, capture_output=True, check=True
    )
    assert set(shown.stdout.decode().splitlines()) >= {
        "gssapiauthentication yes",
        "gssapidelegatecredentials yes",
        "pkcs11provider /opt/my token.so",
        "preferredauthentications gssapi-with-mic,publickey",
        "stricthostkeychecking true",
        "identityagent none",
    }


@pytest.mark.parametrize(
    ("ending", "mode", "cause"), [(b"\r\n", 0o600, "line ends"), (b"\n", 0o644, "chmod 600")]
)
def test_a_key_that_openssh_would_pass_over_is_refused_first(key, tmp_path, ending, mode, cause):
    (copy := tmp_path / "key").write_bytes(key.file.read_bytes().replace(b"\n", ending))
    copy.chmod(mode)
    ssh = settings("openssh", host_keys=[key.public], identity_file=str(copy))
    (folder := tmp_path / "master").mkdir()
    with pytest.raises(ConfigError, match=cause):
        prepare_master(folder, routes(ssh)[0], ssh, persist="yes", person=False)
