"""What each transfer op sends and receives. Every tensor has a key of its own."""

from collections.abc import Collection, Sequence

from graphkiln import dtypes
from graphkiln.errors import quoted
from graphkiln.ir import attrs
from graphkiln.ir.protos import Message
from graphkiln.verify.reference_runtime.rendezvous import Channel, Site, TransferError

KEY = "_host_compute_call_node"
DEVICE_TRANSFERS = frozenset({"XlaHostCompute", "XlaSendToHost", "XlaRecvFromHost"})
TRANSFERS = DEVICE_TRANSFERS | {
    f"_Xla{op}{version}" for op in ("RecvAtHost", "SendFromHost") for version in ("", "V2")
}
_CANNOT_CROSS = (dtypes.STRING, dtypes.RESOURCE, dtypes.VARIANT)


def is_key(node: Message) -> bool:
    """Whether it is the placeholder that a runtime fills with the key of a cluster's call."""
    return bool(node.op == "Placeholder" and KEY in node.attr)


def site_of(node: Message, position: int, functions: Collection[str]) -> Site:
    sends: Sequence[Channel] = ()
    receives: Sequence[Channel] = ()
    key = node.attr["key"].s.decode(errors="replace")
    if node.op == "XlaSendToHost":
        sends = [Channel(key, node.attr["Tinput"].type)]
    elif node.op == "XlaRecvFromHost":
        shape = _static_shape(node, node.attr["shape"].shape)
        receives = [Channel(key, node.attr["Toutput"].type, shape)]
    elif node.op == "XlaHostCompute":
        sends = _channels(node, "Tinputs", "dtoh", "send_key")
        receives = _with_shapes(node, _channels(node, "Toutputs", "htod", "recv_key"), functions)
    elif node.op.startswith("_XlaRecvAtHost"):
        receives = _channels(node, "Toutputs", "dtoh")
    else:
        sends = _channels(node, "Tinputs", "htod")
    site = Site(node.name, node.op in DEVICE_TRANSFERS, position, sends, receives)
    for channel in (*sends, *receives):
        if channel.dtype in _CANNOT_CROSS:
            raise TransferError(f"{site} transfers a {dtypes.name(channel.dtype)}.")
    return site


def _channels(node: Message, types: str, direction: str, own_key: str = "key") -> list[Channel]:
    key = (node.attr[own_key].s or node.attr["key"].s).decode(errors="replace")
    return [
        Channel(f"{key}_{direction}_{index}", dtype)
        for index, dtype in enumerate(node.attr[types].list.type)
    ]


def _with_shapes(
    node: Message, channels: list[Channel], functions: Collection[str]
) -> list[Channel]:
    shapes, graph = node.attr["shapes"].list.shape, node.attr["shape_inference_graph"].func.name
    if graph in functions and not shapes:
        return channels
    if graph or len(shapes) != len(channels):
        raise TransferError(
            f"{quoted(node.name)} needs either a shape for each result or a shape graph."
        )
    return [
        Channel(channel.key, channel.dtype, _static_shape(node, shape))
        for channel, shape in zip(channels, shapes, strict=True)
    ]


def _static_shape(node: Message, proto: Message) -> tuple[int, ...]:
    shape = attrs.shape_from_proto(proto)
    if shape is None or -1 in shape:
        raise TransferError(f"{quoted(node.name)} declares a shape that is not fully known.")
    return shape
