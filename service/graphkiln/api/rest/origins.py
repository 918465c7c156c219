"""Keeps other web sites from a server that has no tokens, which a browser would let them reach."""

import ipaddress
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from graphkiln.api.rest import problems
from graphkiln.errors import quoted


class OriginCheck:
    def __init__(self, app: ASGIApp, allowed: Sequence[str], on_loopback: bool) -> None:
        self._app = app
        self._allowed = set(map(_host_name, allowed)) - {""}
        self._on_loopback = on_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if fault := self._fault(scope):
            answer = problems.problem(HTTPStatus.FORBIDDEN, "PERMISSION_DENIED", fault)
        await answer(scope, receive, send)

    def _fault(self, scope: Scope) -> str:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if host and not self._is_ours(_host_name(host)):
            return (
                f"This server has no tokens, so it does not answer to the name {quoted(host)}. "
                "If that is its proxy's name or its own, start it with --allow-host NAME."
            )
        if origin is not None:
            is_own = origin.partition("://")[2].lower() == host.lower() != ""
            if is_own or _host_name(origin) in self._allowed:
                return ""
            return (
                f"This server has no tokens, so it refuses a web page at {quoted(origin)}. "
                "If that is its proxy, start it with --allow-host NAME."
            )
        # An image or a script is fetched with no Origin. A link that a person follows is welcome.
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign and headers.get("sec-fetch-dest") != "document":
            return "This server has no tokens, so it refuses requests from other web pages."
        return ""

    def _is_ours(self, name: str) -> bool:
        """Whoever owns any other name can point it at this machine, which is DNS rebinding."""
        if name in self._allowed or name.rpartition(".")[2] == "localhost":
            return True
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            # Open to a network, it cannot know its own names until it is told some.
            return not self._on_loopback and not self._allowed
        return address.is_loopback or address.is_unspecified or not self._on_loopback


def _host_name(address: str) -> str:
    """Of a URL, or of a host with or without its port; empty if it is neither."""
    try:
        name = urlsplit(address if "://" in address else f"//{address}").hostname
    except ValueError:
        return ""
    return (name or "").removesuffix(".")
