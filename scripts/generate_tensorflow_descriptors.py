"""Writes the descriptors of TensorFlow's graph messages, which the IR reads without TensorFlow."""

from pathlib import Path

from google.protobuf import descriptor_pb2
from tensorflow.core.framework import kernel_def_pb2
from tensorflow.core.protobuf import saved_model_pb2

TARGET = Path(__file__).parents[1] / "service/graphkiln/ir/tensorflow.binpb"


def collect(file, found):
    if file.name not in found:
        for dependency in file.dependencies:
            collect(dependency, found)
        found[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)


if __name__ == "__main__":
    files = {}
    for module in (saved_model_pb2, kernel_def_pb2):
        collect(module.DESCRIPTOR, files)
    TARGET.write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString())
