"""What another site's page can do, in a real browser, to a server that has no tokens."""

import functools
import http.server
import threading
import uuid

import pytest

from tests.page import browser
from tests.service.graphs import layer, unique

_SUBMIT = """async ([url, body]) => {
    await fetch(url, { method: "POST", mode: "no-cors", body }).catch(() => {});
    const frame = Object.assign(document.createElement("iframe"), { name: "answer" });
    const form = Object.assign(document.createElement("form"), {
        action: url, method: "post", enctype: "text/plain", target: "answer" });
    const field = document.createElement("textarea");
    form.append(Object.assign(field, { name: "#", value: `\n${body}` }));
    document.body.append(frame, form);
    await new Promise((loaded) => { frame.onload = loaded; form.submit(); });
}"""
_READ = "url => fetch(url).then((answer) => answer.text(), () => 'blocked')"


@pytest.fixture
def other_site(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def test_a_page_of_another_origin_can_neither_submit_nor_read(chromium, server, other_site):
    def submit_from(address):
        label = uuid.uuid4().hex
        page.goto(address)
        url = f"{server.http}/v1/compilations?target=none&label={label}"
        page.evaluate(_SUBMIT, [url, unique(layer(2)).decode()])
        return label in server.rest.get("/v1/compilations").text

    with chromium.new_context() as context:
        page = context.new_page()
        assert submit_from(f"{server.http}/healthz")
        assert not submit_from(other_site)
        assert page.evaluate(_READ, f"{server.http}/v1/compilations") == "blocked"

        # After DNS rebinding, the browser takes the server for that site's own.
        page.goto(server.http.replace("127.0.0.1", browser.REBOUND_NAME) + "/healthz")
        assert "PERMISSION_DENIED" in page.evaluate(_READ, "/v1/compilations")
