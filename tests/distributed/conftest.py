import pytest

from tests.distributed import kept_ranks


@pytest.fixture(scope="module", autouse=True)
def no_ranks_left():
    yield
    kept_ranks.dismiss()
