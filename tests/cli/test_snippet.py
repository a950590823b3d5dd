import subprocess

import pytest

pytestmark = pytest.mark.parametrize("shell", ["/bin/sh", "bash"])


def test_the_snippet_is_harmless_where_slurm_does_not_answer(cli, shell):
    code = cli("snippet").stdout
    script = (
        f"set -eu\n{code}\nremote_slurm_checkpoint() {{ echo $1; }}\nPATH=/nowhere\n"
        "remote_slurm_run /bin/sh -c 'echo $REMOTE_SLURM_RESUMED; exit 7' || echo $?\n"
        "kill $$; echo not reached"
    )
    done = subprocess.run([shell, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split(), done.stderr) == (143, ["0", "7", "unknown"], "")


@pytest.mark.parametrize(("end", "status"), [("exit 3", "3"), ("kill -9 $$", "137")])
def test_a_signal_that_the_script_passes_on_leaves_the_command_time_to_save(
    cli, shell, end, status
):
    code = cli("snippet").stdout
    command = f'trap "sleep 0.2; echo saved; {end}" USR1; sleep 0.2; kill -USR1 $PPID'
    script = (
        f"set -eu\n{code}\ntrap 'kill -USR1 $!' USR1\n"
        f"remote_slurm_run /bin/sh -c '{command}; while sleep 0.05; do :; done' || echo $?"
    )
    done = subprocess.run([shell, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["saved", status]
