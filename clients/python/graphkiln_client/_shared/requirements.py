"""What an environment needs in order to run the service."""

import importlib.util

TENSORFLOW_RELEASE = "2.22"
"""The one whose ops and kernels the rewrite's tables describe."""

_SERVER_MODULES = ("click", "fastapi", "jaxlib", "obstore", "pebble", "rich")


def missing_modules() -> list[str]:
    """Of the `server` extra."""
    return [name for name in _SERVER_MODULES if importlib.util.find_spec(name) is None]


def is_the_services_release(version: str) -> bool:
    return version.startswith(f"{TENSORFLOW_RELEASE}.")
