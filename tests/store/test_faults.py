"""A store that is full, damaged or newer, as the commands meet it; and its backups."""

import resource
import shutil
import subprocess
import sys

import pytest

from remote_slurm.model.errors import StoreError
from remote_slurm.store import events
from remote_slurm.store.database import FORMAT, open_store
from tests.stores import add_jobs

FILL = """
import itertools, pathlib, sys
from remote_slurm.store.database import open_store
from tests.stores import add_jobs, configure
with open_store(configure(pathlib.Path(sys.argv[1]))) as store:
    for id in itertools.count(1000):
        add_jobs(store, [id])
        print(id, flush=True)
"""


@pytest.fixture
def path(config):
    with open_store(config) as store:
        add_jobs(store, range(1, 101))
        return store.path


def assert_whole(store, jobs):
    assert store.execute("PRAGMA integrity_check") == [("ok",)]
    assert store.execute("SELECT count(*) FROM attempts") == [(jobs,)]
    assert len(list(events.listed(store))) == jobs


def test_a_full_store_says_so_and_keeps_no_half_of_a_change(config, path):
    with open_store(config) as store:
        store.execute("PRAGMA max_page_count = 1")
        with pytest.raises(StoreError, match="What was committed is safe"):
            add_jobs(store, range(200, 300))
    with open_store(config) as store:
        assert_whole(store, 100)


def test_a_write_that_the_system_cuts_short_loses_no_commit(tmp_path, config, path, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-B", "-c", FILL, tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert "Free some disk space" in done.stderr.splitlines()[-1]
    committed = len(done.stdout.split())
    assert committed
    with open_store(config) as store:
        assert_whole(store, 100 + committed)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:-60_000] + bytes(60_000),
    ],
    ids=["another file", "cut short", "pages wiped"],
)
def test_a_damaged_store_is_named_left_alone_and_not_backed_up(tmp_path, path, cli, damage):
    path.write_bytes(damaged := damage(path.read_bytes()))
    for command in ["events"], ["attempts"], ["backup", tmp_path / "copy"]:
        assert f"{path} is damaged" in cli(*command, status=1).stderr
    assert path.read_bytes() == damaged
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.json", "state"]


@pytest.mark.parametrize("byte", [b"\x00", b"\xff"])
def test_damage_inside_a_value_is_named_too(path, cli, byte):
    path.write_bytes(path.read_bytes().replace(b'"job_id":"50"', b'"job_id":' + byte * 4))
    for command in "events", "attempts":
        assert "damaged" in cli(command, status=1).stderr


def test_a_newer_store_is_refused_and_not_changed(config, path, cli):
    with open_store(config) as store:
        store.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = path.read_bytes()
    for command in ["events"], ["controller", "--once"]:
        assert "Upgrade remote-slurm" in cli(*command, status=1).stderr
    assert path.read_bytes() == before


def test_a_backup_holds_what_was_committed_and_can_be_restored(tmp_path, config, path, cli):
    copy = tmp_path / "copy.sqlite"
    with open_store(config) as store:
        add_jobs(store, [101])
        with store.transaction():
            add_jobs(store, [102])
            cli("backup", copy)
    assert copy.stat().st_mode & 0o777 == 0o600
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    shutil.copy(copy, path)
    with open_store(config) as store:
        assert_whole(store, 101)
        assert store.execute("PRAGMA journal_mode") == [("wal",)]


def test_a_backup_overwrites_nothing_and_invents_nothing(tmp_path, config, cli):
    assert "there is no store" in cli("backup", tmp_path / "copy", status=1).stderr
    with open_store(config) as store:
        assert "already exists" in cli("backup", store.path, status=2).stderr
        assert "No such file" in cli("backup", tmp_path / "no" / "copy", status=1).stderr


def test_every_file_of_a_store_is_private(config):
    with open_store(config) as store, store.alone("controller"):
        add_jobs(store, [1])
        files = [config.state_path, *config.state_path.iterdir()]
        assert len(files) == 5
        assert not [file for file in files if file.stat().st_mode & 0o077]
