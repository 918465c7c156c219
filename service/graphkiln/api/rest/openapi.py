"""Parts of the OpenAPI document. Its schemas are made from the protos, so /docs follows them."""

from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from graphkiln.api.rest import problems

PROBLEM = {
    "description": "An RFC 9457 problem document",
    "content": {problems.MEDIA_TYPE: {"schema": problems.Problem.model_json_schema()}},
}
RETRY = {
    **PROBLEM,
    "headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}},
}
_JSON_TYPES = {
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_INT32: {"type": "integer"},
    FieldDescriptor.TYPE_INT64: {"type": "string", "format": "int64"},
    FieldDescriptor.TYPE_STRING: {"type": "string"},
}


def json_content(message: Descriptor) -> dict[str, Any]:
    """An OpenAPI request body or response that holds this message."""
    return {"content": {"application/json": {"schema": _message_schema(message)}}}


def describe_tokens(document: dict[str, Any], prefix: str) -> None:
    """By hand, since a FastAPI dependency would cost each call time to do nothing."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    document.setdefault("components", {})["securitySchemes"] = schemes
    for path, operations in document["paths"].items():
        if path.startswith(prefix):
            for operation in operations.values():
                operation["security"] = [{"token": []}]


def _message_schema(message: Descriptor) -> dict[str, Any]:
    properties = {field.name: _field_schema(field) for field in message.fields}
    return {"title": message.name, "type": "object", "properties": properties}


def _field_schema(field: FieldDescriptor) -> dict[str, Any]:
    message = field.message_type
    if message is not None and message.GetOptions().map_entry:
        values = _field_schema(message.fields_by_name["value"])
        return {"type": "object", "additionalProperties": values}
    one = _JSON_TYPES[field.type] if message is None else _message_schema(message)
    return {"type": "array", "items": one} if field.is_repeated else one
