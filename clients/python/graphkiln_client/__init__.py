"""The client of the graphkiln compile service.

Names are imported on first use: `function`, `host` and `keras` need TensorFlow, and the two clients
need gRPC.
"""

import importlib
from typing import TYPE_CHECKING, Any

from graphkiln_client._errors import KilnError, KilnWarning, ServiceUnavailable

if TYPE_CHECKING:
    from graphkiln_client._async_client import AsyncClient
    from graphkiln_client._client import Client
    from graphkiln_client._explain.explanation import Explanation
    from graphkiln_client._training.function import function
    from graphkiln_client._training.host import host
    from graphkiln_client._training.keras import keras

__all__ = [
    "AsyncClient",
    "Client",
    "Explanation",
    "KilnError",
    "KilnWarning",
    "ServiceUnavailable",
    "function",
    "host",
    "keras",
]

_MODULES = {
    "AsyncClient": "_async_client",
    "Client": "_client",
    "Explanation": "_explain.explanation",
    "function": "_training.function",
    "host": "_training.host",
    "keras": "_training.keras",
}


def __getattr__(name: str) -> Any:
    if name == "v1":  # with its modules, so that `kiln.v1.kiln_pb2` needs no import of its own
        importlib.import_module(f"{__name__}.v1.kiln_pb2_grpc")
        return globals()[name]
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
