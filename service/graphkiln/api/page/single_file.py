"""The page for one compilation as one HTML file, which needs no server and no network."""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Callable

from graphkiln.api.page import STATIC
from graphkiln.service.messages import as_json
from graphkiln_client.v1 import kiln_pb2

_FILE_TAG = re.compile(
    r'<script\b[^>]*\bsrc="page/(?P<script>[^"]+)"[^>]*>\s*</script>'
    r'|<link\b(?=[^>]*\brel="?stylesheet)[^>]*\bhref="page/(?P<style>[^"]+)"[^>]*>'
)
_CHARSET_TAG = re.compile(r"<meta charset[^>]*>")
_MARKUP_IN_SCRIPT = re.compile(r"<(?=!--|/?script)", re.IGNORECASE)


def render(compilation: kiln_pb2.Compilation, blob: Callable[[str], bytes], label: str) -> str:
    """`blob` gives the content that a digest names."""
    scripts: list[str] = []
    styles: list[str] = []

    def take(tag: re.Match[str]) -> str:
        text = (STATIC / (tag["script"] or tag["style"])).read_text(encoding="utf-8")
        if tag["script"]:
            scripts.append(_MARKUP_IN_SCRIPT.sub(r"\\x3C", text))
            return ""
        styles.append(text)
        return f"<style>{text}</style>"

    frame = (STATIC / "index.html").read_text(encoding="utf-8")
    top, end_of_body, bottom = _FILE_TAG.sub(take, frame).rpartition("</body>")
    top = _CHARSET_TAG.sub(lambda tag: tag[0] + _policy_tag(scripts, styles), top, count=1)
    data = _embedded(compilation, blob, label)
    # An inline script cannot be deferred, so they all come last.
    tags = [f'<script type="application/json" id="embedded">{data}</script>']
    tags += (f"<script>{script}</script>" for script in scripts)
    return "\n".join([top, *tags, end_of_body + bottom])


def _policy_tag(scripts: list[str], styles: list[str]) -> str:
    policy = (
        "default-src 'none'",
        f"script-src {_hashes(scripts)}",
        f"style-src {_hashes(styles)}",
        "img-src data: blob:",
        "base-uri 'none'",
        "form-action 'none'",
    )
    return f'<meta http-equiv="Content-Security-Policy" content="{"; ".join(policy)}">'


def _hashes(texts: list[str]) -> str:
    return " ".join(f"'sha256-{_base64(hashlib.sha256(each.encode()).digest())}'" for each in texts)


def _embedded(compilation: kiln_pb2.Compilation, blob: Callable[[str], bytes], label: str) -> str:
    digests = {compilation.graph_digest, compilation.drawing_digest}
    digests.update(each.drawing_digest for each in compilation.passes)
    digests.update(each.digest for each in compilation.artifacts)
    blobs = {
        digest: _base64(gzip.compress(blob(digest), compresslevel=6, mtime=0))
        for digest in sorted(digests - {""})
    }
    data = {"label": label, "compilation": json.loads(as_json(compilation)), "blobs": blobs}
    # Without a `<`, no text can end the element or open a comment.
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
