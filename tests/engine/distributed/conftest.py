import functools

import pytest


@pytest.fixture(scope="session")
def split_model(tmp_path_factory):
    """Shared between tests, which must not change it."""
    from tests.engine.distributed.models import write_for_ranks

    return functools.cache(lambda name: write_for_ranks(tmp_path_factory.mktemp("ranks"), name))
