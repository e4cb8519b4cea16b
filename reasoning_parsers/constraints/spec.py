"""A constraint as the back ends get it, and the limits on it. A fault is a `ValueError`."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ..schema.subschemas import JsonSchema, check_schema

MAX_BYTES = 1_000_000
MAX_DERIVED_BYTES = 64_000_000  # xgrammar's tag repeats a format's markers for every argument of every tool
MAX_DEPTH = 128


class Spec(NamedTuple):
    """One constraint. Equal specs compile once.

    Args:
        kind: The field of `StructuredOutputsParams` that holds it.
        text: The regex or the grammar itself, and JSON for every other kind.
        is_derived: Whether it was derived from tools, whose schemas were checked and rewritten one by one.
    """

    kind: str
    text: str
    is_derived: bool = False

    @classmethod
    def of(cls, kind: str, value: Any) -> Spec:
        """The spec of the `value` that a request has in the field `kind`."""
        if kind == "json_object":
            return cls(kind, '{"type": "object"}')
        if isinstance(value, str):
            return cls(kind, value if kind == "regex" else value.removeprefix("\ufeff"))
        _check_nesting(value)
        return cls(kind, json.dumps(value, ensure_ascii=False, allow_nan=False))

    def check(self) -> None:
        """Refuses a spec that is empty, malformed or past a limit."""
        most_bytes = MAX_DERIVED_BYTES if self.is_derived else MAX_BYTES
        if len(self.text.encode()) > most_bytes:
            raise ValueError(f"it is larger than the limit of {most_bytes:,} bytes")
        if not (self.text if self.kind == "regex" else self.text.strip()):
            raise ValueError("it cannot be empty")
        if self.kind == "choice" and self.text == "[]":
            raise ValueError("it cannot be an empty list")
        for schema in self.schemas():
            check_schema(schema)

    def schemas(self) -> list[JsonSchema]:
        """The JSON Schemas that the request has put in the spec."""
        return self._read()[1]

    def rewritten(self, change: Callable[[JsonSchema], None]) -> Spec:
        """The spec after `change` has rewritten each of those schemas in place."""
        document, schemas = self._read()
        for schema in schemas:
            change(schema)
        return self._replace(text=json.dumps(document, ensure_ascii=False)) if schemas else self

    def _read(self) -> tuple[Any, list[JsonSchema]]:
        if self.is_derived or self.kind in ("regex", "grammar", "choice"):
            return None, []
        try:
            document = json.loads(self.text, parse_constant=_refuse_constant)
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
        except RecursionError:
            raise ValueError(_TOO_DEEP) from None
        if not isinstance(document, dict):
            raise ValueError("it must be a JSON object")
        _check_nesting(document)
        return document, _schemas_in_tag(document) if self.kind == "structural_tag" else [document]


def _schemas_in_tag(tag: dict[str, Any]) -> list[JsonSchema]:
    if not (tag.get("format") or (tag.get("structures") and tag.get("triggers"))):
        raise ValueError("it needs a `format`, or `structures` and `triggers`")
    schemas, parts = [], [tag]
    for part in parts:
        for key, value in part.items():
            if key not in ("schema", "json_schema"):
                children = value if isinstance(value, list) else [value]
                parts += [child for child in children if isinstance(child, dict)]
            elif isinstance(value, dict):
                schemas.append(value)
            elif not isinstance(value, bool):
                raise ValueError(f"its `{key}` must be a JSON object")
    return schemas


_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


def _check_nesting(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # By identity, so that an object that contains itself costs no more than a deep one.
        containers = {id(item): item for item in level if isinstance(item, dict | list | tuple)}.values()
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(_TOO_DEEP)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it is not valid JSON (it holds {name})")
