import pytest

from remote_slurm.gres.live import Gpus, explain, gpus, gpus_on_offer
from remote_slurm.model.errors import UnreadableReply
from tests.values import node


@pytest.mark.parametrize(
    ("gres", "used", "expected"),
    [
        ("", "gpu:0", {}),
        ("gpu:4", "gpu:(null):2(IDX:0,3)", {"gpu": Gpus(4, 2, 2)}),
        (
            "gpu:a100:2(S:0),gpu:a100:2(S:1),gpu:1g.5gb:7,shard:a100:32(S:0-1),disk:no_consume:4G",
            "gpu:a100:3(IDX:0-1,3),gpu:1g.5gb:0(IDX:N/A),shard:a100:1(1/8,0/8),disk:0",
            {"a100": Gpus(4, 3, 1), "1g.5gb": Gpus(7, 0, 7)},
        ),
    ],
)
def test_gpus_by_type(gres, used, expected):
    assert gpus(node(gres=gres, gres_used=used)) == expected


def test_a_drained_node_has_no_free_gpus():
    assert gpus(node(gres="gpu:t4:2", gres_used="gpu:t4:1", states=("MIXED", "DRAIN"))) == {
        "t4": Gpus(2, 1, 0)
    }


def test_unreadable_gres_names_the_node():
    with pytest.raises(UnreadableReply, match="n1"):
        gpus(node(gres="gpu:a:b:c:2"))


def test_the_offer_gives_types_counts_and_partitions():
    nodes = [
        node(gres="gpu:a100:2"),
        node(gres="gpu:a100:8,gpu:t4:1", partitions=("big",)),
        node(gres=""),
    ]
    assert gpus_on_offer(nodes).splitlines()[1:] == [
        "  gpu:a100: at most 8 a node, 10 in all, in big, main",
        "  gpu:t4: at most 1 a node, 1 in all, in big",
    ]
    assert "no GPUs" in gpus_on_offer([node(gres="")])


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("gres/gpu count reported lower than configured (1 < 2)", "found 1 of gpu, but"),
        ("gres/gpu:a100 count too low (0 < 2)", "found 0 of gpu:a100"),
        ("gres/gpu type (t4) reported but not configured", "of the type t4"),
        ("gres/gpu count changed and jobs are using them (2 != 1)", "while jobs were using"),
        (
            "gres/gpu GRES core specification 0-1 for node n1 doesn't match socket boundaries.",
            "cores 0-1",
        ),
        ("GPU fell off the bus {0}", "out of service"),
    ],
)
def test_nodes_with_one_reason_are_explained_together(reason, words):
    drained = [node(states=("IDLE", "DRAIN"), reason=reason, name=name) for name in "ab"]
    (finding,) = explain([*drained, node(states=("DOWN",), reason="work in progress")])
    assert finding.nodes == ("a", "b")
    assert words in finding.problem
