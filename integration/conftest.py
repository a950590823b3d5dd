import pytest

from integration.cluster import Cluster
from integration.images import SUITES


@pytest.fixture(scope="module")
def cluster():
    """Slurm 26.05, shared by the tests of one file."""
    with Cluster() as running:
        yield running


@pytest.fixture(scope="module", params=SUITES)
def each_cluster(request):
    """Each release that we run live, shared by the tests of one file."""
    with Cluster(request.param) as running:
        yield running


@pytest.fixture
def fresh_cluster():
    """Slurm 26.05, for one test to break."""
    with Cluster() as running:
        yield running
