"""Copies the web page's libraries, unmodified, from their npm packages. It needs `npm`.

To upgrade one, change its version and its hash, which `npm view NAME dist.integrity` prints.
"""

import base64
import hashlib
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

VENDOR = Path(__file__).parents[1] / "service/graphkiln/api/page/static/vendor"


class Package(NamedTuple):
    release: str
    integrity: str
    files: dict[str, str]
    """From each path in the package to its name here."""


PACKAGES = [
    Package(
        "cytoscape@3.35.1",
        "sha512-Eq7vF+RzjDVmUrfm/FpgVHHhnHKEjHLhbLlvbLfsUnDYgQHZ3WoQzMUWPz5F5OCDSBmoobMmL5xGqvrPOmzcAg==",
        {"dist/cytoscape.min.js": "cytoscape.min.js", "LICENSE": "cytoscape.LICENSE.txt"},
    ),
    Package(
        "@dagrejs/dagre@3.1.5",
        "sha512-KPbJ8C3/hnevW2itK2B9+xXd8lL6Z6zYqQiMWQ1syhSPSpjP//JOAGPz+jK2aJpfdc6JFAF8gAXIZEohacVJrw==",
        {"dist/dagre.min.js": "dagre.min.js", "LICENSE": "dagre.LICENSE.txt"},
    ),
]


def vendor(package: Package) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["npm", "pack", "--silent", package.release], cwd=scratch, check=True)
        (archive,) = Path(scratch).iterdir()
        found = "sha512-" + base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()
        if found != package.integrity:
            raise SystemExit(f"{package.release} has the hash {found}, not the pinned one.")
        with tarfile.open(archive) as files:
            for path, name in package.files.items():
                (VENDOR / name).write_bytes(files.extractfile(f"package/{path}").read())


if __name__ == "__main__":
    VENDOR.mkdir(exist_ok=True)
    for package in PACKAGES:
        vendor(package)
