import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from remote_slurm.cli.main import main
from remote_slurm.store.database import open_store
from tests.stores import configure

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def config(tmp_path):
    return configure(tmp_path)


@pytest.fixture
def store(config):
    with open_store(config) as opened:
        yield opened


@pytest.fixture
def cli(tmp_path):
    """Runs a command in this process, under what `configure` wrote, and checks its exit status."""

    def run(*arguments, status=0):
        words = ["-c", tmp_path / "config.json", *arguments]
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
