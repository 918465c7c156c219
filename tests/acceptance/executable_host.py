"""A process without TensorFlow that runs CPU executables, knowing only their manifests.

It reads pickled (manifest, executable, arguments) from standard input until that ends, and
answers each with (results by index, new values of variables by the argument's index).
"""

import pickle
import sys

from tests.support.executables import CpuExecutable


def call(cluster, executable, arguments):
    binding = cluster["binding"]
    parameters = [arguments[slot["index"]] for slot in binding["parameters"]]
    outputs = CpuExecutable(executable)(*parameters)
    bound = {"result": {}, "variable": {}}
    for slot, output in zip(binding["outputs"], outputs, strict=True):
        assert slot["spec"].removeprefix("resource:") == spec_of(output), (slot, spec_of(output))
        bound[slot["kind"]][slot["index"]] = output
    return bound["result"], bound["variable"]


def spec_of(array):
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"


def main():
    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        try:
            answer = call(*request)
            assert "tensorflow" not in sys.modules
        except Exception as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
