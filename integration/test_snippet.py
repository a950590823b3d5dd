"""The snippet tells a job why it is stopped, under the real causes."""

from integration.cluster import until
from integration.commands import remote_slurm

SCRIPT = """\
#!/bin/{shell}
#SBATCH --requeue --job-name={name} --nodelist={node} {options}
set -eu
remote_slurm_checkpoint() {{ echo "$1" >>{name}.told; }}
echo "resumed=$REMOTE_SLURM_RESUMED" >>{name}.told
remote_slurm_run sh -c 'exit 7' || [ $? = 7 ]
remote_slurm_run {launcher} sh -c 'echo started >>{name}.told; exec sleep 600'
"""
JOBS = {
    "timeout": ("sh", "n1", "--time=5", ""),
    "cancel": ("bash", "n2", "", "srun"),
    "signal": ("sh", "n2", "", ""),
    "requeue": ("zsh", "n3", "--array=4", ""),
    "preempt": ("bash", "n4", "--partition=scavenger", ""),
}


def test_a_job_learns_why_it_is_stopped_and_that_it_was_resumed(each_cluster, tmp_path):
    cluster = each_cluster
    cluster.reconfigure({"KillWait": "30"})
    for name, (shell, node, options, launcher) in JOBS.items():
        fields = {"shell": shell, "node": node, "options": options, "launcher": launcher}
        (tmp_path / name).write_text(SCRIPT.format(name=name, **fields))
    done = remote_slurm(cluster.config(tmp_path), "submit", "--snippet", *JOBS, cwd=tmp_path)
    ids = dict(zip(JOBS, done.stdout.split(), strict=True))

    def told(name, lines):
        def read():
            return cluster.sh(f"cat {name}.told 2>/dev/null || :", "alice").split()

        until(lambda: len(read()) >= lines, timeout=150)
        return read()

    first, again = ["resumed=0", "started"], ["resumed=1", "started"]
    assert [told(name, 2) for name in JOBS] == [first] * len(JOBS)
    cluster.sh(f"scontrol update JobId={ids['timeout']} EndTime=now+2")
    cluster.sh(f"scancel {ids['cancel']}; scancel --batch --signal=TERM {ids['signal']}", "alice")
    cluster.sh(f"scontrol requeue {ids['requeue']}_4", "alice")
    cluster.sbatch("--nodelist=n4", "--exclusive", "--wrap=true", user="bob")

    assert told("cancel", 3) == [*first, "cancelled"]
    assert told("signal", 3) == [*first, "signal"]
    assert told("requeue", 5) == [*first, "requeued", *again]
    assert told("preempt", 5) == [*first, "preempted", *again]
    # What stopped an earlier attempt must not be taken for what stops this one.
    cluster.sh(f"scancel {ids['requeue']} {ids['preempt']}", "alice")
    assert [told(name, 6)[5:] for name in ("requeue", "preempt")] == [["cancelled"]] * 2
    assert told("timeout", 3) == [*first, "timeout"]
