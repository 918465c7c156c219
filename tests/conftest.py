import pytest

from tests.service.running import running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `graphkiln serve`: `.http` is its base URL and `.grpc` its address."""
    with running_server(tmp_path_factory.mktemp("cache")) as running:
        yield running
