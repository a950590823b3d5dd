"""JSON Schema for the classes that `document` reads."""

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin

import attrs

from remote_slurm.config.document import without_none


def schema_of(kind: type, title: str) -> dict[str, Any]:
    from jsonschema import Draft202012Validator as Validator

    schema = {"$schema": Validator.META_SCHEMA["$id"], "title": title, **_describe(kind)}
    Validator.check_schema(schema)
    return schema


def _describe(kind: Any) -> dict[str, Any]:
    kind = without_none(kind)
    if get_origin(kind) is Annotated:
        return dict(get_args(kind)[1].schema)
    if get_origin(kind) is Literal:
        return {"enum": list(get_args(kind))}
    if get_origin(kind) is tuple:
        items = _describe(get_args(kind)[0])
        return {"type": "array", "items": items, "minItems": 1, "uniqueItems": True}
    fields = attrs.fields(kind)
    required = [field.name for field in fields if field.default is attrs.NOTHING]
    return {
        **({"description": inspect.getdoc(kind)} if kind.__doc__ else {}),
        "type": "object",
        "properties": {field.name: _describe(field.type) for field in fields},
        **({"required": required} if required else {}),
        "additionalProperties": False,
        **getattr(kind, "SCHEMA", {}),
    }
