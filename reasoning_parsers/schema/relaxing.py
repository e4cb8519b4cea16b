"""Reduces a tool's schema to keywords that a back end enforces, so that it allows every value that it did before.

A keyword can be left out safely unless another depends on it, as `additionalProperties` does on `patternProperties`.
The result is built anew from what is understood, so a misspelled or broken part is left out too. Each of its
subschemas is empty, a `$ref`, an `anyOf`, an `enum`, or one `type` with keywords of that type.

>>> left_out = set()
>>> tags = {"type": "array", "uniqueItems": True}
>>> relaxed({"properties": {"tags": tags}}, left_out, for_xgrammar=True, most_items=9)["properties"], left_out
({'tags': {'type': 'array', 'items': {}}}, {'uniqueItems'})
"""

from __future__ import annotations

import contextlib
import math
from typing import Any

from .features import BOUNDS, KEYWORDS, OF_TYPE, TYPED
from .overlap import Branches
from .regexes import ANY_TEXT, regex_text
from .rewriting import is_idle
from .strings import STRING_KEYWORDS, WHOLE_FORMATS, StringLimits
from .subschemas import JsonSchema, check_schema, counts, resolve
from .types import ANY, TypeReader, named_types, type_names, type_of

_BRANCHING = ("$ref", "anyOf", "oneOf", "allOf")
_LARGEST_BOUND = 2**53  # the back ends hold a bound as a float or in 64 bits
_LARGEST_FACTOR = 1_000  # of `multipleOf`, which takes a state for each remainder


def relaxed(root: JsonSchema, left_out: set[str], *, for_xgrammar: bool, most_items: int) -> JsonSchema:
    """A relaxed copy of a tool's parameters. It raises only where they have no end, or are past a limit as a whole.

    Args:
        root: The parameters. They are not changed.
        left_out: Receives each keyword that the copy does not enforce.
        for_xgrammar: Whether the back end is xgrammar, and not llguidance.
        most_items: The most that the `minItems` and `maxItems` which are kept may add up to.
    """
    return _Relaxer(root, left_out, most_items, for_xgrammar=for_xgrammar).whole()


class _Relaxer:
    def __init__(self, root: JsonSchema, left_out: set[str], most_items: int, *, for_xgrammar: bool) -> None:
        self._root = root
        self._reader = TypeReader(root)
        self._left_out = left_out
        self._items_to_spare = most_items
        self._for_xgrammar = for_xgrammar
        self._names: dict[str, str] = {}  # of the definitions, by the `$ref` that the schema has for each
        self._undefined: list[str] = []
        self._exclusive: list[list[JsonSchema]] = []  # the branches of each `oneOf`

    def whole(self) -> JsonSchema:
        result = self._relax({**self._root, "type": "object", "nullable": False})
        definitions = {}
        for reference in self._undefined:  # it grows meanwhile
            definitions[self._names[reference]] = self._relax(resolve(reference, self._root))
        if definitions:
            result = {**result, "$defs": definitions}
        check_schema(result)
        branches = Branches(result)
        try:
            if not all(map(branches.are_disjoint, self._exclusive)):
                self._left_out.add("oneOf")
        except ValueError:
            self._left_out.add("oneOf")
        return result

    def _relax(self, node: Any) -> JsonSchema:
        if not isinstance(node, dict):
            if node is False:
                self._left_out.add("not")
            return {}
        if node.get("nullable") is True:
            return {"anyOf": [self._relax({**node, "nullable": False}), {"type": "null"}]}
        used = {key: value for key, value in node.items() if key in KEYWORDS and not is_idle(key, node)}
        # Each of these takes what it keeps out of `used`.
        result = self._listed_values(used, node) or self._branches(used, node) or self._by_type(used, node)
        self._left_out.update(used)
        return result

    def _listed_values(self, used: JsonSchema, node: JsonSchema) -> JsonSchema | None:
        keyword = "const" if "const" in used else "enum"
        values = [used["const"]] if keyword == "const" else used.get("enum")
        types = named_types(node.get("type"))
        if not isinstance(values, list) or not (fitting := [value for value in values if _has_type(value, types)]):
            return None
        del used[keyword]
        return {"enum": fitting}

    def _branches(self, used: JsonSchema, node: JsonSchema) -> JsonSchema | None:
        """Where a subschema has both branches and members of its own, the members say more."""
        keyword = next((keyword for keyword in _BRANCHING if keyword in used), None)
        if keyword is None or used.keys() & {"properties", "items", "prefixItems"}:
            return None
        parts = [{"$ref": used[keyword]}] if keyword == "$ref" else used[keyword]
        if not isinstance(parts, list) or not (parts := [part for part in parts if part is not False]):
            return None
        if keyword != "allOf" or len(parts) == 1:
            del used[keyword]
        return self._reference(node) if keyword == "$ref" else self._combination(keyword, parts, node)

    def _combination(self, keyword: str, parts: list[Any], node: JsonSchema) -> JsonSchema | None:
        # A branch that has no `type` of its own takes that of the whole.
        inherited = {"type": node["type"]} if "type" in node else {}
        parts = [inherited | part if isinstance(part, dict) else inherited for part in parts]
        if keyword == "allOf":
            return self._relax(parts[0]) or None
        branches = list(map(self._relax, parts))
        if keyword == "oneOf":
            self._exclusive.append(branches)
        if not all(self._reader.types(part) <= named_types(node.get("type")) for part in parts):
            self._left_out.add("type")
        return {"anyOf": branches}

    def _reference(self, node: JsonSchema) -> JsonSchema | None:
        reference = node["$ref"]
        try:
            target = resolve(reference, self._root)
        except ValueError:
            self._left_out.add("$ref")
            return None
        if not self._reader.types(target) <= named_types(node.get("type")):
            self._left_out.add("type")
        if reference not in self._names:
            self._names[reference] = f"d{len(self._names)}"
            self._undefined.append(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _by_type(self, used: JsonSchema, node: JsonSchema) -> JsonSchema:
        types = named_types(node.get("type"))
        if types == ANY and not used.keys() & TYPED:
            return {}
        options = []
        for name in type_names(types):
            if name == "object":
                kept = self._object(used)
            elif name == "array":
                kept = self._array(used)
            elif name == "string":
                kept = self._string(used)
            else:
                kept = self._number(used, name) if name in OF_TYPE else {}
            options.append({"type": name, **kept})
        return options[0] if len(options) == 1 else {"anyOf": options}

    def _object(self, used: JsonSchema) -> JsonSchema:
        declared = used.pop("properties") if isinstance(used.get("properties"), dict) else {}
        required = used.pop("required") if isinstance(used.get("required"), list) else []
        required = list(dict.fromkeys(key for key in required if isinstance(key, str)))
        others: JsonSchema | bool = {}
        if "patternProperties" not in used:
            stated = used.pop("additionalProperties", True)
            others = stated if stated is False else self._relax(stated)
        elif used.get("additionalProperties") is True:
            del used["additionalProperties"]
        properties = {key: self._relax(member) for key, member in declared.items()}
        properties |= {key: others or {} for key in required if key not in properties}
        return {"properties": properties, "required": required, "additionalProperties": others}

    def _array(self, used: JsonSchema) -> JsonSchema:
        kept: JsonSchema = {}
        with contextlib.suppress(ValueError):
            for keyword, count in zip(("minItems", "maxItems"), counts(used, "minItems", "maxItems"), strict=True):
                if keyword in used and count is not None and count <= self._items_to_spare:
                    self._items_to_spare -= count
                    kept[keyword] = count
                    del used[keyword]
        if isinstance(used.get("items"), list):  # the older drafts' tuple, after which `additionalItems` applies
            used["prefixItems"] = used.pop("items")
        items = used.pop("items", True)
        if isinstance(used.get("prefixItems"), list) and (prefix := used.pop("prefixItems")):
            kept["prefixItems"] = list(map(self._relax, prefix))
        if items is False and (length := len(kept.get("prefixItems", ()))) >= kept.get("minItems", 0):
            items, kept["maxItems"] = True, min(length, kept.get("maxItems", length))
        if "prefixItems" in kept and "maxItems" in kept:
            kept["prefixItems"] = kept["prefixItems"][: kept["maxItems"]]
        return {"items": self._relax(items), **{key: value for key, value in kept.items() if value != []}}

    def _string(self, used: JsonSchema) -> JsonSchema:
        """Keeps each keyword that can be enforced together with those before it."""
        kept: JsonSchema = {}
        for keyword in [keyword for keyword in STRING_KEYWORDS if keyword in used]:
            if keyword == "format" and used[keyword] not in WHOLE_FORMATS:
                continue
            with contextlib.suppress(ValueError):
                string = StringLimits.of({**kept, keyword: used[keyword]})
                if self._for_xgrammar:
                    string.as_one_regex()
                kept[keyword] = used.pop(keyword)
        string = StringLimits.of(kept)
        pattern = None if string.pattern == ANY_TEXT else f"^{regex_text(string.pattern)}$"
        stated = {"pattern": pattern, "minLength": string.least or None, "maxLength": string.most}
        return {keyword: value for keyword, value in stated.items() if value is not None}

    def _number(self, used: JsonSchema, name: str) -> JsonSchema:
        bounds = {key: used[key] for key in sorted(BOUNDS & used.keys()) if _is_number(used[key], _LARGEST_BOUND)}
        lower = max((_edge(key, bounds[key], name) for key in bounds if "inimum" in key), default=-math.inf)
        upper = min((_edge(key, bounds[key], name) for key in bounds if "aximum" in key), default=math.inf)
        if lower > upper or (lower == upper and name == "number" and bounds.keys() - {"minimum", "maximum"}):
            return {}
        for keyword in bounds:
            del used[keyword]
        if name == "number":
            return bounds
        kept = {key: edge for key, edge in (("minimum", lower), ("maximum", upper)) if math.isfinite(edge)}
        factor = used.get("multipleOf")
        if factor == 1:
            del used["multipleOf"]
        elif not self._for_xgrammar and type(factor) is int and 1 < factor <= min(_LARGEST_FACTOR, upper - lower):
            kept["multipleOf"] = used.pop("multipleOf")
        return kept


def _has_type(value: Any, types: frozenset[str]) -> bool:
    return type_of(value) in types or ("integer" in types and isinstance(value, float) and value.is_integer())


def _is_number(value: Any, largest: float) -> bool:
    return type(value) in (int, float) and abs(value) <= largest


def _edge(keyword: str, bound: float, name: str) -> float:
    """The bound of a number, or the last integer that is inside it."""
    if name == "number":
        return bound
    if keyword.startswith("exclusive"):
        return math.floor(bound) + 1 if keyword == "exclusiveMinimum" else math.ceil(bound) - 1
    return math.ceil(bound) if keyword == "minimum" else math.floor(bound)
