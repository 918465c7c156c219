"""How a store fails."""

import contextlib
from collections.abc import Iterator

from obstore.exceptions import BaseError as ObstoreError

from graphkiln.errors import KilnError


class StoreUnavailable(KilnError):
    """The store cannot be read or written, as when its server is down."""

    code = "UNAVAILABLE"


class NoRoom(StoreUnavailable):
    """The disk is full, and no eviction that is allowed would help."""


@contextlib.contextmanager
def reporting_io_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ObstoreError) as error:
        cause = str(error).partition("\n")[0]
        raise StoreUnavailable(f"The cache cannot be used: {cause}") from error
