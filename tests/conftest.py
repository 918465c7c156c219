import pytest

import graphkiln_client  # noqa: F401  Before TensorFlow's first use, as at the top of a job.
from graphkiln.passes.manager import PassManager
from tests.service.running import running_server

PassManager.verifies = True


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `graphkiln serve`: `.http` is its base URL and `.grpc` its address."""
    with running_server(tmp_path_factory.mktemp("cache")) as running:
        yield running
