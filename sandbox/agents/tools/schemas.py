"""Turns pydantic models into the plain JSON Schema that every model provider takes."""

from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]

_ERROR = {"type": "string", "description": "Alone, when the call could not be carried out."}


def input_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    return _plain(schema, schema.pop("$defs", {}), keep_null=False)


def output_schema(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema(mode="serialization")
    schema = _plain(schema, schema.pop("$defs", {}), keep_null=True)
    schema["properties"]["error"] = dict(_ERROR)
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["error"]}]
    return schema


def _plain(schema: Schema, definitions: Schema, keep_null: bool) -> Schema:
    """With no references or titles. An optional argument is left out, rather than null."""
    schema = dict(schema)
    if "anyOf" in schema:
        kinds = [kind for kind in schema.pop("anyOf") if keep_null or kind != {"type": "null"}]
        kinds = [_plain(kind, definitions, keep_null) for kind in kinds]
        schema.update(kinds[0] if len(kinds) == 1 else {"anyOf": kinds})
    elif "$ref" in schema:
        target = definitions[schema.pop("$ref").rpartition("/")[2]]
        schema.update(_plain(target, definitions, keep_null))
    elif "items" in schema:
        schema["items"] = _plain(schema["items"], definitions, keep_null)
    elif "properties" in schema:
        schema.pop("description", None)  # a class's docstring is not written for the model
        fields = schema["properties"].items()
        schema["properties"] = {name: _plain(s, definitions, keep_null) for name, s in fields}
    schema.pop("title", None)
    if schema.get("default", ...) is None:
        del schema["default"]
    return schema


def signature(schema: Schema) -> str:
    """A schema on one line, such as `{pid: integer, signal?: "SIGTERM"|"SIGKILL"}`."""
    if "properties" in schema:
        required = schema.get("required", ())
        fields = (
            f"{name}{'' if name in required else '?'}: {signature(field)}"
            for name, field in schema["properties"].items()
        )
        return "{" + ", ".join(fields) + "}"
    if "anyOf" in schema:
        return "|".join(map(signature, schema["anyOf"]))
    if "enum" in schema:
        return "|".join(f'"{choice}"' for choice in schema["enum"])
    if "items" in schema:
        return f"[{signature(schema['items'])}]"
    if "maximum" in schema:
        return f"{schema['type']} {schema.get('minimum', 0)}..{schema['maximum']}"
    return str(schema["type"])
