import functools

import pytest

import graphkiln_client as kiln


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHKILN_DISABLE", raising=False)


@pytest.fixture(params=["artifact", "launch"])
def runtime(request):
    return request.param


@pytest.fixture
def compiled(server, runtime):
    """`kiln.function` with no way out: it compiles all that it can, or raises."""
    return functools.partial(
        kiln.function, server=server.grpc, runtime=runtime, fallback=False, policy="all"
    )
