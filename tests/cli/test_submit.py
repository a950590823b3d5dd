import json
import subprocess

import pytest
from click.testing import CliRunner

from remote_slurm.cli.main import main
from remote_slurm.config.settings import load_config
from remote_slurm.store.database import open_store
from remote_slurm.store.intents import open_intents


@pytest.fixture
def config(tmp_path):
    """A cluster whose shell never starts."""
    settings = {"cluster": "lab", "transport": "local", "slurm": {"setup": ["false"]}}
    (tmp_path / "config.json").write_text(json.dumps(settings | {"state_dir": str(tmp_path)}))
    return tmp_path / "config.json"


def submit(config, *arguments):
    return CliRunner().invoke(main, ["-c", str(config), "submit", *arguments])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either scripts or --wrap"),
        ("--wrap=true --mem=1G", "go after `--`"),
        ("--wrap=true --test-only", "--dry-run"),
        ("--wrap=true -- --wait", "remote-slurm submit --wait"),
        ("--wrap=true --policy=backoff", "NAME=VALUE"),
        ("--wrap=true --policy=bakoff=2m", 'did you mean "backoff"'),
        ("--wrap=true --policy=a=1 --policy=a.b=2", "both a value and members"),
        ("--wrap=true --key=a#2", "cannot hold #"),
        ("missing.sh", "missing.sh: cannot read"),
    ],
)
def test_bad_usage_is_named(config, arguments, message):
    result = submit(config, *arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_submit_that_was_never_sent_leaves_nothing_open(config):
    result = submit(config, "--wrap=true", "--json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["verdict"], verdict["job_id"]) == (3, "never_ran", None)
    assert result.stderr.startswith(f"key: {verdict['key']}\n")
    with open_store(load_config(config)) as store:
        assert open_intents(store) == []


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
def test_the_snippet_is_harmless_where_slurm_does_not_answer(shell):
    code = CliRunner().invoke(main, ["snippet"]).stdout
    script = (
        f"set -eu\n{code}\nremote_slurm_checkpoint() {{ echo $1; }}\nPATH=/nowhere\n"
        "remote_slurm_run /bin/sh -c 'echo $REMOTE_SLURM_RESUMED; exit 7' || echo $?\n"
        "kill $$; echo not reached"
    )
    done = subprocess.run([shell, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (143, ["0", "7", "unknown"], "")


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
@pytest.mark.parametrize(("end", "status"), [("exit 3", "3"), ("kill -9 $$", "137")])
def test_a_signal_that_the_script_passes_on_leaves_the_command_time_to_save(shell, end, status):
    code = CliRunner().invoke(main, ["snippet"]).stdout
    command = f'trap "sleep 0.2; echo saved; {end}" USR1; sleep 0.2; kill -USR1 $PPID'
    script = (
        f"set -eu\n{code}\ntrap 'kill -USR1 $!' USR1\n"
        f"remote_slurm_run /bin/sh -c '{command}; while sleep 0.05; do :; done' || echo $?"
    )
    done = subprocess.run([shell, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["saved", status]


@pytest.mark.parametrize("word", ["big.yaml", "10"])
def test_a_scripts_argument_is_not_taken_for_a_second_script(tmp_path, monkeypatch, word):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.sh").write_text("#!/bin/sh\ntrue\n")
    (tmp_path / "big.yaml").write_text("rate: 1\n")
    done = CliRunner().invoke(main, ["submit", "train.sh", word])
    assert done.exit_code == 2
    assert f"{word} is not a script" in done.stderr
