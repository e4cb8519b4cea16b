"""Which members of an object are written, and in what order, whatever the notation.

For the optional `a`, the required `b` and the optional `c`, with commas, that is `(a ",")? b ("," c)?`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ..schema.subschemas import JsonSchema
from .arguments import allow_only
from .form import Node, Run, either, listed, optional, row

ANY_KEY = Run("[A-Za-z_][A-Za-z0-9_]{0,63}")


def members(option: JsonSchema, member: Callable[[str | None, Any], Node], separator: str) -> Node:
    """The declared keys, in their order. Only an object that declares none takes others.

    Args:
        option: The object's schema.
        member: Makes one member from its key, which is None where any will do, and its subschema.
        separator: The markup between two members.
    """
    allow_only(option, "properties", "required", "additionalProperties")
    required, others = option.get("required", ()), option.get("additionalProperties", True)
    declared = option.get("properties", {})
    nodes = declared | {key: others for key in required if key not in declared}
    if not nodes and others is not False:
        return listed(member(None, others), separator, least=0)
    items = {key: member(key, node) for key, node in nodes.items() if node is not False or key in required}
    if items and separator and not required:
        return optional(_one_or_more(list(items.values()), separator))
    return _around_required(items, required, separator)


def _around_required(items: dict[str, Node], required: Collection[str], separator: str) -> Node:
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


def _one_or_more(items: list[Node], separator: str) -> Node:
    """Some of the items, in order. Halving keeps the size at n log n."""
    if len(items) == 1:
        return items[0]
    left, right = items[: len(items) // 2], items[len(items) // 2 :]
    later = [optional(separator, item) for item in right]
    return either([row(_one_or_more(left, separator), *later), _one_or_more(right, separator)])
