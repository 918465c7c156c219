"""Rewrites the pins at the end of pyproject.toml, after a dependency is added or removed.

Existing pins stay. To upgrade a package, delete its pin first.
"""

import subprocess
import tempfile
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
OPENING = "constraint-dependencies = [\n"


def resolve(pyproject: str) -> list[str]:
    """One requirement for each package and version, over every supported Python and platform."""
    # In an empty folder, because a uv.lock would hold on to the versions of deleted pins.
    with tempfile.TemporaryDirectory() as project:
        Path(project, PYPROJECT.name).write_text(pyproject)
        export = ["uv", "export", "--quiet", "--all-extras", "--all-groups", "--no-emit-project"]
        bare = ["--no-hashes", "--no-header", "--no-annotate"]
        return subprocess.check_output([*export, *bare], cwd=project, text=True).splitlines()


def main() -> None:
    pyproject = PYPROJECT.read_text()
    head, _, rest = pyproject.partition(OPENING)
    _, _, tail = ("\n" + rest).partition("\n]\n")
    pins = "".join(f'    "{pin}",\n' for pin in resolve(pyproject))
    PYPROJECT.write_text(f"{head}{OPENING}{pins}]\n{tail}")


if __name__ == "__main__":
    main()
