"""Which members of an object are written, and in what order, whatever the notation.

An exact constraint has the declared keys in their order. For the optional `a`, the required `b` and the optional `c`,
with commas, that is `(a ",")? b ("," c)?`. A relaxed one takes them in any order, among any keys that the schema does
not forbid: `((a | c | other) ",")* b ("," (a | c | other))*`.
"""

from __future__ import annotations

import math
import string
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

from ..schema.regexes import Characters
from ..schema.subschemas import JsonSchema
from .arguments import Parameters, allow_only
from .form import Loop, Node, Run, either, listed, optional, row, size_of

ANY_KEY = Run("[A-Za-z_][A-Za-z0-9_]{0,63}")
_BEYOND_ASCII = (0xC0, 0xD7FF)  # the letters of most scripts, and not the full-width bars of some markers
NAME_ALPHABET = Characters.between([*Characters.of(string.ascii_letters + string.digits + "_").ranges, _BEYOND_ASCII])
KEY_ALPHABET = Characters.between([*NAME_ALPHABET.ranges, *Characters.of(".$-").ranges])  # of a key with no quotes

Member = Callable[[str | None, Any], Node]


def members(option: JsonSchema, member: Member, separator: Node, parameters: Parameters) -> Node:
    """The members of an object.

    Args:
        option: The object's schema.
        member: Makes one member from its key, which is None where it is not declared, and its subschema.
        separator: The markup between two members.
        parameters: The tool's schema.
    """
    allow_only(option, "properties", "required", "additionalProperties")
    required, others = option.get("required", ()), option.get("additionalProperties", True)
    declared = option.get("properties", {})
    nodes = declared | {key: others for key in required if key not in declared}
    items = {key: member(key, node) for key, node in nodes.items() if node is not False or key in required}
    if parameters.is_relaxed:
        rest = [item for key, item in items.items() if key not in required]
        if others is not False:
            rest.append(member(None, others))
        return _in_any_order([items[key] for key in required], rest, separator, parameters)
    if not nodes and others is not False:
        return listed(member(None, others), separator, least=0)
    if items and separator and not required:
        return optional(_one_or_more(list(items.values()), separator))
    return _around_required(items, required, separator)


def _in_any_order(required: list[Node], rest: list[Node], separator: Node, parameters: Parameters) -> Node:
    """Each order of the required members is written out, with any of the `rest` around them.

    Where that takes too much room they are only counted, so one that is repeated can stand in for another.
    """
    if not required:
        return listed(either(rest), separator, least=0) if rest else ""
    before = Loop(row(either(rest), separator)) if rest else ""
    after = Loop(row(separator, either(rest))) if rest else ""

    @cache
    def each_once(left: frozenset[int]) -> Node:
        if len(left) == 1:
            return required[min(left)]
        return either(row(required[first], after, separator, each_once(left - {first})) for first in sorted(left))

    step = size_of(after) + max(map(size_of, required))
    if len(required) == 1 or 2 * math.factorial(len(required)) * step <= parameters.room:
        return row(before, each_once(frozenset(range(len(required)))), after)
    parameters.left_out.add("required")
    later = len(required) - 1
    return row(before, either(required), Loop(row(after, separator, either(required)), later, later), after)


def _around_required(items: dict[str, Node], required: Collection[str], separator: Node) -> Node:
    """Before the first required member a separator follows its member, and after that it leads."""
    parts: list[Node] = []
    has_begun = False
    for key, item in items.items():
        if key in required:
            parts.append(row(separator, item) if has_begun else item)
            has_begun = True
        elif has_begun:
            parts.append(optional(separator, item))
        else:
            parts.append(optional(item, separator))
    return row(*parts)


def _one_or_more(items: list[Node], separator: Node) -> Node:
    """Some of the items, in order. Halving keeps the size at n log n."""
    if len(items) == 1:
        return items[0]
    left, right = items[: len(items) // 2], items[len(items) // 2 :]
    later = [optional(separator, item) for item in right]
    return either([row(_one_or_more(left, separator), *later), _one_or_more(right, separator)])
