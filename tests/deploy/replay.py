"""Carries out a Dockerfile's instructions in a folder, for want of a container engine.

The folder stands for `/`, and this interpreter for the base image's.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.service.running import clean_environment


@dataclass
class Image:
    root: Path
    variables: dict = field(default_factory=dict)
    workdir: str = "/"
    user: str = "root"
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)

    def path(self, name):
        return self.root / Path(self.workdir, name).relative_to("/")

    def environment(self):
        """The host's, which knows where its packages come from, less the checkout's own."""
        inherited = clean_environment()
        for name in ("PYTHONPATH", "VIRTUAL_ENV"):
            inherited.pop(name, None)
        inherited["PATH"] = f"{self.root}/bin{os.pathsep}{os.defpath}"
        return inherited | {
            name: (f"{self.root}{value}" if value.startswith("/") else value).replace(
                "${PATH}", inherited["PATH"]
            )
            for name, value in self.variables.items()
        }


def stages_of(dockerfile):
    """Each stage's instructions by its name, after those of the stages that it starts from."""
    stages, current = {}, []
    for line in dockerfile.read_text().replace("\\\n", " ").splitlines():
        if not line or line.startswith("#"):
            continue
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            parent, _, name = rest.split()
            current = stages[name] = list(stages.get(parent, []))
        else:
            current.append((instruction, rest))
    return stages


def build(context, target, root):
    """Leaves in `root` what the image would hold."""
    stages = stages_of(context / "Dockerfile")
    image = Image(root)
    (root / "bin").mkdir(parents=True)
    (root / "bin/python").symlink_to(Path(sys.executable).resolve())
    for instruction, rest in stages[target]:
        words = shlex.split(rest)
        match instruction, words:
            case "WORKDIR", [folder]:
                image.workdir = folder
                image.path(".").mkdir(parents=True, exist_ok=True)
            case "ENV", _:
                image.variables |= dict(word.split("=", 1) for word in words)
            case "COPY", [origin, source, destination] if origin.startswith("--from="):
                # Built at the same path, since an environment's scripts name their interpreter.
                aside = root.rename(root.with_name(f"{root.name}-{target}"))
                built = build(context, origin.removeprefix("--from="), root)
                shutil.move(built.path(source), aside / "copied")
                shutil.rmtree(root)
                aside.rename(root)
                image.path(destination).parent.mkdir(parents=True, exist_ok=True)
                (root / "copied").rename(image.path(destination))
            case "COPY", [source, destination]:
                _copy(context, source, image.path(destination))
            case "RUN", ["useradd", *_]:
                pass  # It would change this machine.
            case "RUN", _:
                environment = image.environment()
                subprocess.run(rest, shell=True, check=True, cwd=image.path("."), env=environment)
            case "USER", [user]:
                image.user = user
            case "EXPOSE", _:
                pass
            case "ENTRYPOINT", _:
                image.entrypoint = json.loads(rest)
            case "CMD", _:
                image.command = json.loads(rest)
            case _:
                raise NotImplementedError(f"{instruction} {rest}")
    return image


def _copy(context, source, destination):
    assert f"!{source}" in (context / ".dockerignore").read_text().splitlines()
    if (context / source).is_dir():
        shutil.copytree(context / source, destination, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        destination.mkdir(exist_ok=True)
        shutil.copy(context / source, destination)
