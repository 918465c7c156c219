import socket

import pytest


@pytest.fixture
def no_default_server():
    """Python that moves the default address to a port of this test's, where nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield (
            "from graphkiln_client._transport import endpoint\n"
            f"endpoint._DEFAULT_SERVER = '127.0.0.1:{closed.getsockname()[1]}'\n"
        )
