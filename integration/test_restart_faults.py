"""slurmctld stalls, the link is cut or the controller dies, at each step of the guarded script."""

import subprocess

import pytest

from integration.cluster import Cluster, until
from integration.commands import ACT, command_line, remote_slurm
from integration.proxy import Proxy
from integration.recovery_kit import FIRST_TIME, advice_for, configure, events_of, policy
from tests.recovery.slurm_model import REQUEUE_HOLD

# Stands in for squeue and scontrol. At the step named in /tmp/trap it waits for the test.
WRAPPER = r"""
program=${0##*/} step=$1
case $* in *'RestartCnt:|,State:|,Reason:') step=read; [ -e /tmp/requeued ] && step=reread ;; esac
[ "$step" = requeuehold ] && touch /tmp/requeued
if [ -e "/tmp/trap-$step" ] && mv "/tmp/trap-$step" /tmp/reached; then
    until [ -e /tmp/go ]; do sleep 0.1; done
    [ -e /tmp/fatal ] && kill -KILL 0
    "/usr/bin/$program" "$@"; status=$?
    touch /tmp/passed
    exit $status
fi
exec "/usr/bin/$program" "$@"
"""
STEPS = ["read", "requeuehold", "reread", "update", "release"]
RECOVERY = {"override_requeue_delay": True, "action_timeout": "20s", "watchdog": {"timeout": "1s"}}


@pytest.fixture(scope="module")
def lab():
    with Cluster(settings={"MessageTimeout": 3}) as cluster:
        for program in "squeue", "scontrol":
            cluster.wrap(program, WRAPPER)
        yield cluster


def failed_job(lab, step):
    lab.sh("scancel -u alice; rm -f /tmp/{requeued,reached,go,passed,fatal}", "alice")
    job = lab.sbatch(policy(), f"--wrap=if {FIRST_TIME}; then exit 1; fi; sleep 600")
    lab.wait_for(job, "FAILED")
    lab.sh(f"touch /tmp/trap-{step}", "alice")
    return job


def settings(lab, folder, **sections):
    return configure(lab, folder, recovery=RECOVERY, slurm={"bin_dir": "/opt/site"}, **sections)


def tick_up_to_the_trap(lab, config):
    command = command_line(config, "controller", "--once", *ACT)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    lab.wait_until("[ -e /tmp/reached ]")
    return process


def recovers_once(lab, config, job):
    def converged():
        remote_slurm(config, "controller", "--once", *ACT, status=None)
        return advice_for(config, job)[0].status == "converged"

    until(converged)
    lab.wait_for(job, "RUNNING")
    assert lab.shown(job) == ["1|RUNNING"]
    assert lab.sh(f"grep -c 'Requeuing JobId={job}$' /var/log/slurm/slurmctld.log") == "1"


@pytest.mark.parametrize("step", STEPS)
def test_one_restart_when_slurmctld_stalls(lab, tmp_path, step):
    job, config = failed_job(lab, step), settings(lab, tmp_path)
    controller = tick_up_to_the_trap(lab, config)
    lab.sh("daemon pause slurmctld; touch /tmp/go; chown alice /tmp/go")
    try:
        lab.wait_until("[ -e /tmp/passed ]")
    finally:
        lab.daemon("resume", "slurmctld")
    controller.wait(120)
    (verdict,) = events_of(config, "recovery.verdict", job)
    assert verdict["verdict"] == {"read": "never_ran", "reread": "done"}.get(step, "unknown")
    recovers_once(lab, config, job)


@pytest.mark.parametrize("step", STEPS)
def test_the_script_finishes_alone_when_the_link_is_cut(lab, tmp_path, step):
    with Proxy(lab.port) as proxy:
        job, config = failed_job(lab, step), settings(lab, tmp_path, ssh={"port": proxy.port})
        controller = tick_up_to_the_trap(lab, config)
        proxy.cut()
        controller.wait(120)
        assert events_of(config, "recovery.verdict", job)[0]["verdict"] == "unknown"
        lab.sh("touch /tmp/go", "alice")
        lab.wait_for(job, "RUNNING")
        recovers_once(lab, config, job)


def test_a_repeat_does_not_race_a_script_that_outlived_its_controller(lab, tmp_path):
    job, config = failed_job(lab, "requeuehold"), settings(lab, tmp_path)
    controller = tick_up_to_the_trap(lab, config)
    controller.kill()
    controller.wait()
    remote_slurm(config, "controller", "--once", *ACT)
    assert "an earlier run" in events_of(config, "recovery.verdict", job)[-1]["message"]
    assert lab.shown(job) == ["0|FAILED"]
    lab.sh("touch /tmp/go", "alice")
    recovers_once(lab, config, job)


def test_the_watchdog_releases_our_stranded_hold_and_no_other(lab, tmp_path):
    job, config = failed_job(lab, "update"), settings(lab, tmp_path)
    theirs = lab.sbatch(policy(), "--wrap=exit 1")
    lab.wait_for(theirs, "FAILED")
    lab.sh(f"scontrol requeuehold {theirs}; touch /tmp/fatal", "alice")
    controller = tick_up_to_the_trap(lab, config)
    controller.kill()
    controller.wait()
    lab.sh("touch /tmp/go", "alice")
    remote_slurm(config, "watchdog", "--mode", "act", status=2)
    until(
        lambda: remote_slurm(config, "watchdog", "--once") and events_of(config, "watchdog.overdue")
    )
    assert lab.shown(f"{job},{theirs}", "Reason") == [REQUEUE_HOLD] * 2
    remote_slurm(config, "watchdog", "--once", *ACT)
    lab.wait_for(job, "RUNNING")
    assert lab.shown(theirs, "Reason") == [REQUEUE_HOLD]
    recovers_once(lab, config, job)
