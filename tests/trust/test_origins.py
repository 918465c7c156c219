"""Which names and which web pages a server without tokens answers."""

import asyncio

import httpx
import pytest
from starlette.responses import PlainTextResponse

from graphkiln.api.rest.origins import OriginCheck
from tests.service.graphs import layer

HERE = "127.0.0.1:8080"


def is_served(host=HERE, allowed=(), on_loopback=True, **headers):
    app = OriginCheck(PlainTextResponse("ok"), allowed, on_loopback)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = httpx.Request("GET", f"http://{HERE}/", headers={"host": host, **headers})
    return asyncio.run(httpx.ASGITransport(app).handle_async_request(request)).status_code == 200


@pytest.mark.parametrize("host", [HERE, "localhost", "LocalHost.:1", "[::1]:80", "kiln.localhost"])
def test_loopbacks_names_are_served(host):
    assert is_served(host)
    assert is_served(host, origin=f"http://{host}")


@pytest.mark.parametrize(
    "host", ["a.test:8080", "localhost.a.test", "127.0.0.1.a.test", "192.0.2.1", "[", "a.test:x"]
)
def test_other_names_are_refused_on_loopback(host):
    assert not is_served(host)
    assert not is_served(host, origin=f"http://{host}")


@pytest.mark.parametrize("origin", ["http://127.0.0.1:8000", "http://a.test", "null", ""])
def test_other_origins_are_refused_wherever_it_listens(origin):
    assert not is_served(origin=origin)
    assert not is_served(origin=origin, on_loopback=False)


def test_another_site_may_link_to_it_but_embed_nothing():
    assert is_served(sec_fetch_site="cross-site", sec_fetch_dest="document")
    assert not is_served(sec_fetch_site="same-site", sec_fetch_dest="script")


@pytest.mark.parametrize("allowed", ["kiln.test", "Kiln.test:443", "https://kiln.test/"])
def test_a_proxys_name_can_be_allowed_whether_or_not_it_rewrites_the_host(allowed):
    for host in ("kiln.test", HERE):
        assert is_served(host, [allowed], origin="https://kiln.test")
    assert not is_served("other.kiln.test", [allowed])


def test_on_a_network_every_name_is_served_until_some_are_given():
    assert is_served("build-box:8080", on_loopback=False)
    assert not is_served("build-box:8080", ["kiln.test"], on_loopback=False)
    assert is_served("192.0.2.1:8080", ["kiln.test"], on_loopback=False)


def test_a_real_server_checks_every_route_unless_it_has_tokens(server, guarded):
    foreign = {"Host": "a.test"}
    for path in ("/", "/docs", "/metrics", "/v1/compilations"):
        response = server.rest.get(path, headers=foreign)
        assert (response.status_code, "--allow-host" in response.text) == (403, True)
    sent = server.rest.post("/v1/compilations", content=layer(2), headers={"Origin": "null"})
    assert sent.status_code == 403
    assert guarded.rest.get("/v1/targets", headers=foreign).is_success
