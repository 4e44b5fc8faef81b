"""Schemas: describing one to a model, checking a value against it, and getting the caller's own class back."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import re
import sys
from typing import Any

import cloudpickle
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from shoal.runtime.errors import UsageError
from shoal.runtime.packing import BYTES_TAG, Packed, schema_key, schema_on_wire, unpack
from shoal.runtime.text import clip, one_line

MAX_PICKLED_TYPE_BYTES = 100_000
PROBLEMS_SHOWN = 8
_PYTHON = list(sys.version_info[:2])

KNOWN: dict[str, Any] = {}
"""The types that this kernel has asked for, by key. Snapshots include them."""


class Mismatch(UsageError, ValueError):
    pass


class _TypePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A model that was defined in a function holds all that function's variables, which may be secrets."""
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            reduced[2][0].pop("__pydantic_parent_namespace__", None)
        return reduced


class Shape:
    """A pydantic model, a type or a JSON Schema."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._adapter: TypeAdapter[Any] | None = None
        if isinstance(schema, dict):
            _check_json_schema(schema)
            self.json_schema = schema
            return
        try:
            self._adapter = TypeAdapter(schema)
            self.json_schema = self._adapter.json_schema()
        except (PydanticUserError, TypeError, NameError) as error:
            why = one_line(str(error), 120)
            raise UsageError(
                f"schema must be a pydantic model, a type like list[int] or a JSON Schema: {why}"
            ) from None

    @property
    def key(self) -> str:
        return schema_key(self.json_schema)

    def for_child(self) -> dict[str, Any]:
        """The type goes along where it can, so that the child meets its validators too."""
        own_type = {}
        if self._adapter:
            KNOWN[self.key] = self._schema
            with contextlib.suppress(Exception):
                _TypePickler(sink := io.BytesIO()).dump(self._schema)
                if len(pickled := sink.getvalue()) <= MAX_PICKLED_TYPE_BYTES:
                    own_type = {"type": base64.b64encode(pickled).decode(), "python": _PYTHON}
        return schema_on_wire(self.json_schema, **own_type)

    @classmethod
    def from_parent(cls, key: str, definition: Packed) -> Shape:
        fields = unpack(definition)
        if fields.get("python", _PYTHON) != _PYTHON:  # a validator's bytecode would crash this one
            return cls(fields["json_schema"])
        with contextlib.suppress(Exception):  # as when its module is not importable here
            # A forked child has the class already, and unpickling would rebind its methods' globals.
            return cls(KNOWN[key] if key in KNOWN else cloudpickle.loads(base64.b64decode(fields["type"])))
        return cls(fields["json_schema"])

    def convert(self, packed: Packed) -> Any:
        """The value as this shape's own type. Raises Mismatch."""
        if self._adapter is None:
            value = unpack(packed)
            if problems := _json_schema_problems(self.json_schema, value):
                raise Mismatch("; ".join(problems[:PROBLEMS_SHOWN]))
            return value
        try:
            if packed.kind in ("json", "model") and BYTES_TAG.encode() not in packed.data:
                return self._adapter.validate_json(packed.data)
            return self._adapter.validate_python(unpack(packed))
        except ValidationError as error:
            problems = [
                f"{_where(problem['loc'])}: {problem['msg']} (got {one_line(repr(problem['input']), 60)})"
                for problem in error.errors()[:PROBLEMS_SHOWN]
            ]
            raise Mismatch("; ".join(problems)) from None

    def instruct(self, prompt: str) -> str:
        return f"{prompt}\n\nReply with JSON alone, fitting this JSON Schema:\n{json.dumps(self.json_schema)}"

    def parse(self, reply: str) -> Any:
        """A model's reply as this shape, even if it wrapped the JSON in a fence or in prose."""
        fenced = re.findall(r"```(?:json)?\s*(.*?)```", reply, re.DOTALL)
        spans = [reply[reply.find(left) : reply.rfind(right) + 1] for left, right in ("{}", "[]")]
        first_problem = None
        for candidate in (reply, *reversed(fenced), *spans, json.dumps(reply.strip())):
            try:
                json.loads(candidate)
                return self.convert(Packed("json", candidate.encode()))
            except Mismatch as problem:
                first_problem = first_problem or problem
            except ValueError:
                continue
        raise Mismatch(f"the reply does not fit the schema: {first_problem}. It was: {clip(reply, 400)}")


def _where(path: Any) -> str:
    return ".".join(map(str, path)) or "value"


def _check_json_schema(schema: dict[str, Any]) -> None:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise UsageError(f"schema is not valid JSON Schema: {one_line(error.message)}") from None
    # {"name": str} or {"name": "string"} is a valid schema that accepts everything.
    if schema and not schema.keys() & {
        "type",
        "properties",
        "items",
        "enum",
        "const",
        "anyOf",
        "oneOf",
        "allOf",
        "$ref",
    }:
        raise UsageError('a dict schema must be JSON Schema, like {"type": "object", "properties": {...}}')


def _json_schema_problems(schema: dict[str, Any], value: Any) -> list[str]:
    import jsonschema
    import referencing

    # An empty registry, so that a $ref to a URL is never fetched.
    validator = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    return [f"{_where(error.absolute_path)}: {one_line(error.message)}" for error in validator.iter_errors(value)]
