"""TensorFlow's message classes, built without importing TensorFlow.

They live in a private pool, so they cross to TensorFlow's own classes only as bytes.
scripts/generate_tensorflow_descriptors.py writes the descriptors.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any
"""An instance of one of these classes, which have no type stubs."""

_pool = descriptor_pool.DescriptorPool()
_descriptors = resources.files("graphkiln.ir").joinpath("tensorflow.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file:
    _pool.Add(_file)


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


AttrValue = _message_class("AttrValue")
FunctionDef = _message_class("FunctionDef")
FunctionDefLibrary = _message_class("FunctionDefLibrary")
GraphDef = _message_class("GraphDef")
KernelList = _message_class("KernelList")
MetaGraphDef = _message_class("MetaGraphDef")
OpList = _message_class("OpList")
SavedModel = _message_class("SavedModel")


def serialize(message: Message) -> bytes:
    """Gives the same bytes in every process, which map fields otherwise do not."""
    data: bytes = message.SerializeToString(deterministic=True)
    return data
