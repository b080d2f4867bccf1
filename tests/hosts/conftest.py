import shutil
from contextlib import closing

import pytest

from tests.hosts.experiment import STEPS, Processes, as_rank, free_port, starts, write_experiment


@pytest.fixture
def processes(tmp_path):
    write_experiment(tmp_path)
    with closing(Processes(tmp_path)) as own:
        yield own


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The folder of the experiment's run on two ranks that nothing interrupted."""
    folder = tmp_path_factory.mktemp("undisturbed")
    write_experiment(folder)
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with closing(Processes(folder)) as own:
        own.expect(0, *[own.rank(as_rank(rank, **place)) for rank in (0, 1)])
    assert starts(folder / "run") == [(0, 2)]
    assert list(folder.glob(f"run/checkpoints/step-*{STEPS}"))
    return folder / "run"


@pytest.fixture
def earlier_run(tmp_path, undisturbed):
    """A finished run in the run folder, for --fresh to move aside."""
    shutil.copytree(undisturbed, tmp_path / "run")
