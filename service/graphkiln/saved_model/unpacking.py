"""Takes a SavedModel out of its archive, for the commands that need its variables."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from graphkiln.errors import InvalidInput
from graphkiln.ir import limits
from graphkiln.ir.serde.archives import Archive, Name, shown, unpack
from graphkiln.ir.serde.members import model_member


@contextlib.contextmanager
def unpacked_model(data: bytes) -> Iterator[Path | None]:
    """Its directory, which lasts for the block. None unless `data` is an archive that has one."""
    archive = unpack(data, limits.MAX_BYTES)
    if not isinstance(archive, Archive) or not (model := model_member(archive)):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="graphkiln-model-") as directory:
        _extract(archive, model[:-1], Path(directory))
        yield Path(directory)


def _extract(archive: Archive, folder: Name, directory: Path) -> None:
    """Writes only plain files, so no link can lead a later one elsewhere."""
    names = [name for name in archive.members if name[:-1][: len(folder)] == folder]
    archive.budget.check(sum(max(archive.members[name].size, 0) for name in names))
    for name in names:
        inside = name[len(folder) :]
        if ".." in inside or "\0" in "".join(inside):
            raise InvalidInput(f"In the {archive.kind}, {shown(name)} is no path inside the model.")
        path = directory.joinpath(*inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(archive.pieces(name))
