"""Which of an archive's files is the graph."""

from graphkiln.errors import InvalidInput, listed
from graphkiln.ir.serde import foreign
from graphkiln.ir.serde.archives import Archive, Name, shown

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
"""In the order in which TensorFlow's loader looks for them."""
TRACES_FILE = ("debug", "saved_model_debug_info.pb")

_ASSET_FOLDERS = ("assets", "assets.extra")
_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")


def model_member(archive: Archive) -> Name | None:
    """The file of its SavedModel. A model among another's assets is part of that one."""
    by_folder = {
        name[:-1]: name
        for file in reversed(MODEL_FILES)
        for name in archive.members
        if name[-1] == file
    }
    assets = {(*folder, each) for folder in by_folder for each in _ASSET_FOLDERS}
    models = sorted(
        name
        for name in by_folder.values()
        if not any(name[: end + 1] in assets for end, at in enumerate(name) if at in _ASSET_FOLDERS)
    )
    if len(models) > 1:
        raise InvalidInput(
            f"The {archive.kind} holds {len(models)} SavedModels, so it is ambiguous: "
            f"{listed(map(shown, models))}. Send one of them."
        )
    return models[0] if models else None


def graph_member(archive: Archive) -> Name:
    """That of its SavedModel, or else its one graph, or else its one file."""
    if model := model_member(archive):
        return model
    names = sorted(archive.members)
    graphs = [name for name in names if name[-1].lower().endswith(_GRAPH_SUFFIXES)]
    if len(graphs) > 1:
        raise InvalidInput(
            f"The {archive.kind} holds no saved_model.pb, and {len(graphs)} files that may be "
            f"graphs, so it is ambiguous: {listed(map(shown, graphs))}. Send one of them."
        )
    if graphs:
        return graphs[0]
    foreign.refuse_known_archive(names)
    if len(names) == 1:
        return names[0]
    raise InvalidInput(
        f"The {archive.kind} holds no saved_model.pb and no other graph. "
        + (f"It has {listed(map(shown, names))}." if names else "It is empty.")
    )
