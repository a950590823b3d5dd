"""GRES against a real slurmd and slurmctld."""

import re
from collections import Counter

import pytest

from integration.cluster import until
from integration.commands import json_lines, remote_slurm
from remote_slurm.gres.entries import entries
from tests.gres.cases import ACCEPTED, GPU, REJECTED, TWO


def slurmd_supplies(cluster, text, gres):
    """Whether slurmd starts with this file, and finds all that the setting promises."""
    done = cluster.run(
        f"""mkdir -p /tmp/try; cd /tmp/try; cp /etc/slurm/cgroup.conf .; cat >gres.conf
        sed -e 's/Gres=.*/Gres={gres}/' /etc/slurm/slurm.conf >slurm.conf
        sed -i 's/^GresTypes=.*/&,mps,shard,bandwidth/' slurm.conf
        SLURM_CONF=$PWD/slurm.conf slurmd -G -N n1 2>&1""",
        stdin=f"{text}\n".encode(),
    )
    missing = Counter()
    for entry in entries(gres):
        missing[entry.name] += entry.count
    for name, count in re.findall(r"Gres Name=(\w+) \S+ Count=(\d+)", done.stdout.decode()):
        missing[name.lower()] -= int(count)
    return done.returncode == 0 and not +missing


def test_slurmd_gives_the_verdicts_that_the_checker_is_held_to(each_cluster):
    verdicts = {
        name: slurmd_supplies(each_cluster, *case[:2])
        for name, case in (ACCEPTED | REJECTED).items()
    }
    assert verdicts == dict.fromkeys(ACCEPTED, True) | dict.fromkeys(REJECTED, False)


def test_a_typed_entry_finds_no_gpu_in_an_untyped_record(each_cluster):
    assert not slurmd_supplies(each_cluster, f"Name=gpu File={GPU}[0-1]", "gpu:a100:2")


def test_nodes_shows_gpus_configured_used_and_free(each_cluster, tmp_path):
    config = each_cluster.config(tmp_path)
    job = each_cluster.sbatch("--gres=gpu:1", "--nodelist=n2", "--mem=70", "--wrap=sleep 300")
    each_cluster.wait_for(job, "RUNNING")
    nodes = {node["name"]: node for node in json_lines(config, "nodes")}
    assert nodes["n1"]["gpus"] == {"a100": {"configured": 2, "used": 0, "free": 2}}
    assert nodes["n2"]["gpus"] == {"a100": {"configured": 2, "used": 1, "free": 1}}
    row = " ".join(remote_slurm(config, "nodes").stdout.splitlines()[2].split())
    assert row == "n2 MIXED main,scavenger 1/8 70/4000 a100:2 a100:1 a100:1 -"
    each_cluster.sh(f"scancel {job}")


@pytest.mark.parametrize("request_", ["--gres=gpu:h100:1", "--gres=gpu:9"])
def test_a_refused_gpu_request_tells_what_exists(each_cluster, tmp_path, request_):
    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\ntrue\n")
    done = remote_slurm(each_cluster.config(tmp_path), "submit", script, "--", request_, status=4)
    assert "gpu:a100: at most 2 a node, 8 in all" in done.stderr


def test_a_node_that_registers_too_few_gpus_is_explained(each_cluster, tmp_path):
    config = each_cluster.config(tmp_path)
    assert "No node" in remote_slurm(config, "gres", "check").stdout
    each_cluster.sh(
        f"""cd /etc/slurm
        printf 'NodeName=n[1-3] {TWO}\\nInclude n4.conf\\n' >gres.conf
        printf '# One has failed.\\nNodeName=n4 Name=gpu Type=a100 File={GPU}0\\n' >n4.conf
        scontrol update NodeName=n3 State=DRAIN Reason=fan"""
    )
    each_cluster.daemon("stop", "n4")
    each_cluster.daemon("start", "n4")
    until(lambda: "INVALID_REG" in each_cluster.sh("scontrol show node n4"))

    done = remote_slurm(config, "gres", "check", status=1)
    assert "on n4: slurmd found 1 of gpu, but the Gres setting has 2" in done.stdout
    assert "/etc/slurm/n4.conf:2: error: on n4" in done.stdout
    assert "n3" not in done.stdout
    assert json_lines(config, "nodes")[3]["gpus"]["a100"]["free"] == 0
