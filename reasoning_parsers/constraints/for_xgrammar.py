"""Writes a constraint as xgrammar's structural tag.

>>> structural_tag("<call>", {"<call>": 7})
{'type': 'structural_tag', 'format': {'type': 'token', 'token': 7}}
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..schema.regexes import ANY_TEXT
from .automaton import FREE_TEXT, MOST_STATES, without_markers
from .form import Data, Either, Json, LimitedText, Loop, Node, OtherWord, Run, either, tokens_and_text

_MOST_SPACES = 1  # in a row in JSON: free whitespace would let a model stall
_LOOP_TYPES = {(0, 1): "optional", (0, None): "star", (1, None): "plus"}
_NO_LIMIT = -1
_SHORT_TEXT = 16


def structural_tag(node: Node, added: Mapping[str, int]) -> dict[str, Any]:
    """The tag for the tree `node`. `added` has the id of each added token that is to be matched by id."""
    return {"type": "structural_tag", "format": _write(node, added)}


def _write(node: Node | int, added: Mapping[str, int]) -> dict[str, Any]:
    if isinstance(node, int):
        return {"type": "token", "token": node}
    if isinstance(node, str):
        pieces = [Data(piece) if isinstance(piece, str) else piece for piece in tokens_and_text(node, added)]
        return _sequence([_write(piece, added) for piece in pieces])
    if isinstance(node, Data):
        return {"type": "const_string", "value": node.text}
    if isinstance(node, Json):
        return _json(node)
    if isinstance(node, Run):
        return _run(node, added)
    if isinstance(node, LimitedText):
        return _sequence([_limited(node, added), _write(node.then, added)])
    if isinstance(node, OtherWord):
        # xgrammar goes through the vocabulary for each distinct regex, and in this form most are shared among all keys.
        ways = ((Data(node.quote + start), Run(rest + node.quote)) for start, rest in node.ways())
        return _write(either(ways), added)
    if isinstance(node, Loop):
        return {**_loop(node), "content": _write(node.item, added)}
    if isinstance(node, Either):
        return {"type": "or", "elements": [_write(option, added) for option in node.options]}
    assert isinstance(node, tuple)
    return _sequence([_write(item, added) for item in node])


def _sequence(elements: list[dict[str, Any]]) -> dict[str, Any]:
    if not elements:
        return {"type": "const_string", "value": ""}
    return elements[0] if len(elements) == 1 else {"type": "sequence", "elements": elements}


def _json(node: Json) -> dict[str, Any]:
    element = {"type": "json_schema", "json_schema": json.loads(node.schema), "max_whitespace_cnt": _MOST_SPACES}
    if node.barred:
        element["excludes"] = list(node.barred)
    if node.any_order:
        element["any_order"] = True
    return element


def _run(node: Run, added: Mapping[str, int]) -> dict[str, Any]:
    elements: list[dict[str, Any]] = []
    if node.pattern:
        elements.append({"type": "regex", "pattern": node.pattern})
    if node.free:
        elements.append({"type": "any_text", "excludes": _excluded(node.barred, added)})
    if node.then:
        elements.append(_write(node.then, added))
    return _sequence(elements)


def _limited(node: LimitedText, added: Mapping[str, int]) -> dict[str, Any]:
    excluded = _excluded(node.barred, added)
    # xgrammar's free text refuses the last character of a budget if it is several tokens. Short text often gets there.
    is_short = node.most is not None and node.most <= _SHORT_TEXT
    if node.pattern == ANY_TEXT and not is_short:
        return {"type": "any_text", "excludes": excluded, "max_chars": node.most}
    tokens = [marker for marker in excluded if marker in added]
    # The states were counted without these tokens. Each can now also stand at any character of one.
    most_states = MOST_STATES * (1 + sum(map(len, tokens)))
    rules = without_markers(node.pattern, (*node.followed, *tokens), most_states=most_states, ends_free=not is_short)
    budget = "" if node.most is None else f"[max_chars={node.most}]"
    markers = "".join(json.dumps(marker, ensure_ascii=False) + "," for marker in excluded)
    free_text = f"{FREE_TEXT} ::= TagDispatch(loop_after_dispatch=false, excludes=({markers}))"
    return {"type": "grammar", "grammar": f"root ::= text\ntext{budget} ::= s0\n{rules}\n{free_text}"}


def _excluded(barred: tuple[str, ...], added: Mapping[str, int]) -> list[str]:
    """xgrammar loses its place where one token matches both by its id and as text, so a marker's tokens go too."""
    return sorted({*barred, *(token for token in added if any(token in marker for marker in barred))})


def _loop(node: Loop) -> dict[str, Any]:
    if name := _LOOP_TYPES.get((node.least, node.most)):
        return {"type": name}
    return {"type": "repeat", "min": node.least, "max": node.most or _NO_LIMIT}
