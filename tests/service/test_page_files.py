"""How the page is delivered: from the server, and as one file."""

import base64
import gzip
import hashlib
import json
from html.parser import HTMLParser

import pytest

from graphkiln.api.page import STATIC, single_file
from graphkiln_client.v1 import kiln_pb2 as pb
from tests.service.graphs import layer

MARKUP = "</script><!--<script>alert(1)</SCRIPT >\u2028 \\1 </body>"


class Parsed(HTMLParser):
    """Each element, as its attributes with `tag` and `text`."""

    def __init__(self, html):
        super().__init__()
        self.elements = [{"tag": "", "text": ""}]
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append({**dict(attrs), "tag": tag, "text": ""})

    def handle_endtag(self, tag):
        self.handle_starttag("", ())

    def handle_data(self, data):
        self.elements[-1]["text"] += data

    def links(self):
        found = (each.get("src") or each.get("href") or "" for each in self.elements)
        return [link for link in found if link.startswith("page/")]


def test_the_page_and_its_files_come_with_a_policy(server):
    page = server.rest.get("/")
    assert page.headers["content-type"].startswith("text/html")
    links = Parsed(page.text).links()
    assert links
    for response in (page, *map(server.rest.get, links)):
        assert response.status_code == 200
        assert response.headers["x-content-type-options"] == "nosniff"
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'; script-src 'self';" in policy


@pytest.mark.parametrize("path", ["/page/absent.js", "/page/%2e%2e/routes.py", "/page/a%00b"])
def test_nothing_else_is_served_beside_them(server, path):
    assert server.rest.get(path).json()["code"] == "NOT_FOUND"


def test_the_single_file_holds_any_text_and_every_blob(server):
    options = pb.CompileOptions(fetches=["y"], policy="all", dump_passes=True)
    made = server.stub.Compile(pb.CompileRequest(content=layer(3), options=options)).compilation
    made.report.host_ops.add(node=MARKUP)

    def blob(digest):
        return server.rest.get(f"/v1/blobs/{digest}").content

    page = Parsed(single_file.render(made, blob, MARKUP))
    (data,) = (json.loads(each["text"]) for each in page.elements if each.get("id") == "embedded")
    assert data["label"] == data["compilation"]["report"]["host_ops"][0]["node"] == MARKUP
    drawings = [each.drawing_digest for each in (made, *made.passes)]
    for digest in (made.graph_digest, *drawings, *(each.digest for each in made.artifacts)):
        content = gzip.decompress(base64.b64decode(data["blobs"][digest]))
        assert hashlib.sha256(content).hexdigest() == digest

    (policy,) = (each["content"] for each in page.elements if "http-equiv" in each)
    assert policy.startswith("default-src 'none';")
    assert "connect-src" not in policy
    assert not page.links()
    inlined = [e for e in page.elements if e["tag"] in ("script", "style") and "id" not in e]
    assert len(inlined) == len(Parsed((STATIC / "index.html").read_text("utf-8")).links())
    for each in inlined:
        assert base64.b64encode(hashlib.sha256(each["text"].encode()).digest()).decode() in policy
