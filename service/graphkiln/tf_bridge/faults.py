"""Tells a worker's own fault from TensorFlow's refusal, since only a refusal may be cached."""

import tensorflow as tf

from graphkiln.errors import JobError, is_out_of_memory

_PASSING = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


def raise_if_passing(error: Exception) -> None:
    if is_out_of_memory(error):
        raise JobError(
            "RESOURCE_EXHAUSTED", "TensorFlow ran out of memory on its worker."
        ) from None
    if isinstance(error, _PASSING):
        message = f"TensorFlow was interrupted on its worker ({type(error).__name__}). Try again."
        raise JobError("UNAVAILABLE", message) from None
