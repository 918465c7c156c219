"""A SavedModel's fingerprint, which only TensorFlow's own hashes can give."""

from pathlib import Path

from tensorflow.python.saved_model.pywrap_saved_model import fingerprinting

from graphkiln.errors import InvalidInput


def fingerprint_of(directory: Path) -> bytes:
    """The content for its fingerprint.pb."""
    try:
        return bytes(fingerprinting.CreateFingerprintDef(str(directory)))
    except fingerprinting.FingerprintException as error:
        raise InvalidInput(f"TensorFlow cannot fingerprint the model: {error}") from None
