"""Generates CompileOptions from the table of options, and graphkiln_client/v1 from protos/.

With --check, it fails if what is there is stale.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from graphkiln.options import OPTIONS, Options

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
PACKAGE = ROOT / "clients/python/graphkiln_client/v1"

# Later generators write version checks that fail beside an older TensorFlow's protobuf and grpcio.
PROTOC = [
    *("uvx", "--quiet", "--python", "3.11", "--from", "grpcio-tools==1.62.3"),
    *("--with", "setuptools<80", "--with", "mypy-protobuf==3.6.0"),
    *("python", "-m", "grpc_tools.protoc"),
]


def with_options(proto: str) -> str:
    lines = []
    for name, option in OPTIONS.items():
        default = getattr(Options, name)
        comment = option.meaning
        if option.choices:
            comment += f" The choices are {', '.join(option.choices)}."
        if default and not option.singular:
            comment += f" The default is {default}."
        kind = "repeated string" if option.singular else "bool" if default is False else "string"
        lines += [f"  // {line}" for line in textwrap.wrap(comment, 95)]
        lines.append(f"  {kind} {name} = {option.number};")
    return re.sub(
        r"(?<=^message CompileOptions \{\n).*?(?=\n\})", "\n".join(lines), proto, flags=re.M | re.S
    )


def generate() -> dict[str, str]:
    """Returns the text of each generated file by its name."""
    sources = sorted(str(path.relative_to(PROTOS)) for path in PROTOS.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as out:
        for arguments in (
            [f"--python_out={out}", f"--mypy_out=quiet:{out}", *sources],
            [f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}", "graphkiln/v1/kiln.proto"],
        ):
            subprocess.run([*PROTOC, "-I.", *arguments], cwd=PROTOS, check=True)
        return {path.name: relocated(path.read_text()) for path in Path(out).rglob("*_pb2*")}


def relocated(source: str) -> str:
    """Points Python names at graphkiln_client; protoc takes them from the proto's path."""
    return re.sub(r"\bgraphkiln\.v1(?= import |\.\w+_pb2\b)", "graphkiln_client.v1", source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    check = parser.parse_args().check

    def write(path: Path, text: str) -> None:
        if path.exists() and path.read_text() == text:
            return
        if check:
            sys.exit(f"{path.relative_to(ROOT)} is stale: run scripts/generate_protos.py.")
        path.write_text(text)

    proto = PROTOS / "graphkiln/v1/kiln.proto"
    write(proto, with_options(proto.read_text()))
    for name, text in generate().items():
        write(PACKAGE / name, text)


if __name__ == "__main__":
    main()
