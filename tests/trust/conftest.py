import pytest

from tests.trust.guarded import running_guarded


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with TLS, tokens, one worker and no room to queue. It is called as `ada`."""
    with running_guarded(tmp_path_factory.mktemp("guarded")) as running:
        yield running


@pytest.fixture(autouse=True)
def private_client(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("TOKEN", "CA", "TLS"):
        monkeypatch.delenv(f"GRAPHKILN_{name}", raising=False)
