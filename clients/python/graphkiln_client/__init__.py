"""The client of the graphkiln compile service.

Names are imported on first use: the two clients need gRPC, and most others TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from graphkiln_client._errors import KilnError, KilnWarning, ServiceUnavailable
from graphkiln_client._runtime import cache_directory

if TYPE_CHECKING:
    from graphkiln_client import v1
    from graphkiln_client._explain.explanation import Explanation
    from graphkiln_client._function.function import function
    from graphkiln_client._function.host import host
    from graphkiln_client._function.install import install
    from graphkiln_client._function.keras import KerasSteps, keras
    from graphkiln_client._function.types import KilnFunction
    from graphkiln_client._routes.tallies import summary
    from graphkiln_client._runtime.saved_models import load_model
    from graphkiln_client._transport.async_client import AsyncClient
    from graphkiln_client._transport.client import Client

__all__ = [
    "AsyncClient",
    "Client",
    "Explanation",
    "KerasSteps",
    "KilnError",
    "KilnFunction",
    "KilnWarning",
    "ServiceUnavailable",
    "function",
    "host",
    "install",
    "keras",
    "load_model",
    "summary",
    "v1",
]

_MODULES = {
    "AsyncClient": "_transport.async_client",
    "Client": "_transport.client",
    "Explanation": "_explain.explanation",
    "KerasSteps": "_function.keras",
    "KilnFunction": "_function.types",
    "function": "_function.function",
    "host": "_function.host",
    "install": "_function.install",
    "keras": "_function.keras",
    "load_model": "_runtime.saved_models",
    "summary": "_routes.tallies",
}

cache_directory.claim()


def __getattr__(name: str) -> Any:
    if name == "v1":  # with its modules, so that `kiln.v1.kiln_pb2` needs no import of its own
        importlib.import_module(f"{__name__}.v1.kiln_pb2_grpc")
        return globals()[name]
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
