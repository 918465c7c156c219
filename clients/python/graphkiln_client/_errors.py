"""The errors that the client raises."""


class KilnError(Exception):
    """A request failed. `code` is the name of its gRPC status, such as `INVALID_ARGUMENT`."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


class ServiceUnavailable(KilnError):
    """The service is down, too slow or has died: the retries or the deadline ran out."""

    def __init__(self, message: str, code: str = "UNAVAILABLE") -> None:
        super().__init__(message, code)


class KilnWarning(UserWarning):
    """A function runs in a slower way than was asked for, with the same results."""


def invalid(message: str) -> KilnError:
    return KilnError(message, "INVALID_ARGUMENT")
