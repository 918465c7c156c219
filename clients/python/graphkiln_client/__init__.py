"""The client of the graphkiln compile service.

`function`, `host` and `keras` need TensorFlow, and import it on first use. The rest does not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from graphkiln_client._async_client import AsyncClient
from graphkiln_client._client import Client
from graphkiln_client._errors import KilnError, KilnWarning, ServiceUnavailable

if TYPE_CHECKING:
    from graphkiln_client._training.function import function
    from graphkiln_client._training.host import host
    from graphkiln_client._training.keras import keras

__all__ = [
    "AsyncClient",
    "Client",
    "KilnError",
    "KilnWarning",
    "ServiceUnavailable",
    "function",
    "host",
    "keras",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._training.{name}"), name)
