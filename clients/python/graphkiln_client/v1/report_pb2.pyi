from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Report(_message.Message):
    __slots__ = ("clusters", "host_ops", "compiled_op_count", "feeds", "fetches", "kept", "function")
    CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    HOST_OPS_FIELD_NUMBER: _ClassVar[int]
    COMPILED_OP_COUNT_FIELD_NUMBER: _ClassVar[int]
    FEEDS_FIELD_NUMBER: _ClassVar[int]
    FETCHES_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    clusters: _containers.RepeatedCompositeFieldContainer[Cluster]
    host_ops: _containers.RepeatedCompositeFieldContainer[HostOp]
    compiled_op_count: int
    feeds: _containers.RepeatedScalarFieldContainer[str]
    fetches: _containers.RepeatedScalarFieldContainer[str]
    kept: _containers.RepeatedScalarFieldContainer[str]
    function: str
    def __init__(self, clusters: _Optional[_Iterable[_Union[Cluster, _Mapping]]] = ..., host_ops: _Optional[_Iterable[_Union[HostOp, _Mapping]]] = ..., compiled_op_count: _Optional[int] = ..., feeds: _Optional[_Iterable[str]] = ..., fetches: _Optional[_Iterable[str]] = ..., kept: _Optional[_Iterable[str]] = ..., function: _Optional[str] = ...) -> None: ...

class Cluster(_message.Message):
    __slots__ = ("name", "function", "caller", "device", "nodes", "arguments", "results", "missing_feeds", "binding")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    MISSING_FEEDS_FIELD_NUMBER: _ClassVar[int]
    BINDING_FIELD_NUMBER: _ClassVar[int]
    name: str
    function: str
    caller: str
    device: str
    nodes: _containers.RepeatedScalarFieldContainer[str]
    arguments: _containers.RepeatedCompositeFieldContainer[Argument]
    results: _containers.RepeatedCompositeFieldContainer[Result]
    missing_feeds: _containers.RepeatedScalarFieldContainer[str]
    binding: Binding
    def __init__(self, name: _Optional[str] = ..., function: _Optional[str] = ..., caller: _Optional[str] = ..., device: _Optional[str] = ..., nodes: _Optional[_Iterable[str]] = ..., arguments: _Optional[_Iterable[_Union[Argument, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ..., missing_feeds: _Optional[_Iterable[str]] = ..., binding: _Optional[_Union[Binding, _Mapping]] = ...) -> None: ...

class Argument(_message.Message):
    __slots__ = ("name", "kind", "spec", "required_by")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_BY_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    spec: str
    required_by: str
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., spec: _Optional[str] = ..., required_by: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("name", "spec")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    name: str
    spec: str
    def __init__(self, name: _Optional[str] = ..., spec: _Optional[str] = ...) -> None: ...

class Binding(_message.Message):
    __slots__ = ("key", "parameters", "outputs", "constants")
    KEY_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    key: str
    parameters: _containers.RepeatedCompositeFieldContainer[Slot]
    outputs: _containers.RepeatedCompositeFieldContainer[Slot]
    constants: _containers.RepeatedCompositeFieldContainer[ConstantValue]
    def __init__(self, key: _Optional[str] = ..., parameters: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[Slot, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[ConstantValue, _Mapping]]] = ...) -> None: ...

class Slot(_message.Message):
    __slots__ = ("kind", "index", "spec")
    KIND_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    kind: str
    index: int
    spec: str
    def __init__(self, kind: _Optional[str] = ..., index: _Optional[int] = ..., spec: _Optional[str] = ...) -> None: ...

class ConstantValue(_message.Message):
    __slots__ = ("spec", "content")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    spec: str
    content: bytes
    def __init__(self, spec: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class HostOp(_message.Message):
    __slots__ = ("node", "op", "reason", "stack", "code", "calls")
    NODE_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    node: str
    op: str
    reason: str
    stack: _containers.RepeatedCompositeFieldContainer[Frame]
    code: str
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    def __init__(self, node: _Optional[str] = ..., op: _Optional[str] = ..., reason: _Optional[str] = ..., stack: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., code: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("file", "line", "function", "code")
    FILE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    file: str
    line: int
    function: str
    code: str
    def __init__(self, file: _Optional[str] = ..., line: _Optional[int] = ..., function: _Optional[str] = ..., code: _Optional[str] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("node", "function")
    NODE_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    node: str
    function: str
    def __init__(self, node: _Optional[str] = ..., function: _Optional[str] = ...) -> None: ...
