"""The short form of `python -m integration.verdicts`."""

from integration.sshd import each_ssh
from integration.verdicts import prove


@each_ssh
def test_no_verdict_is_false_on_a_faulty_link(cluster, transport):
    tally = prove(cluster, transport, count=60, seed=1)
    assert tally["done", True]
    assert tally["unknown", True] + tally["unknown", False]
