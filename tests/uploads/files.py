"""Models and archives as people have them."""

import io
import tarfile
import zipfile

from google.protobuf import text_format

from graphkiln.ir import protos
from tests.service.graphs import layer

SIGNATURE = """{ inputs { key: "rows" value { name: "x:0" dtype: DT_FLOAT
                          tensor_shape { dim { size: -1 } dim { size: 4 } } } }
                 outputs { key: "scores" value { name: "y:0" dtype: DT_FLOAT } } }"""


def model(graph=None, **signatures):
    listed = (signatures or {"serving_default": SIGNATURE}).items()
    text = " ".join(f'signature_def {{ key: "{key}" value {value} }}' for key, value in listed)
    graph = (graph or layer(4, rows=-1)).decode()
    return text_format.Parse(
        f"meta_graphs {{ graph_def {{ {graph} }} {text} }}", protos.SavedModel()
    )


MODEL = protos.serialize(model())
GRAPH = protos.serialize(model().meta_graphs[0].graph_def)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(members, compression=""):
    """A member that is text is a link to that path."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()
