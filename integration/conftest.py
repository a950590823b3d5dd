import pytest

from integration.cluster import Cluster
from integration.images import SUITES
from integration.sshd import PORTS


@pytest.fixture(scope="module")
def cluster():
    """Slurm 26.05, shared by the tests of one file."""
    with Cluster(ports=PORTS) as running:
        yield running


@pytest.fixture(scope="module", params=SUITES)
def each_cluster(request):
    """Each release that we run live, shared by the tests of one file."""
    with Cluster(request.param) as running:
        yield running
