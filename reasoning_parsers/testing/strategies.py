"""Messages and outputs, drawn from a grammar.

Nothing is filtered: a message is built so that its format must be able to hold it, and a refusal fails the test.
Text is made of awkward pieces and the beginnings of the format's own markers, such as `</thi`. Where the pieces join up
to a whole marker, its last character is replaced. An output is such a message rendered, and then perhaps damaged.
A turn with a slip has plain values instead, so that the slip is all that can make it ambiguous.
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hypothesis import strategies as st

from ..errors import InvalidRequestError
from ..grammar.alternatives import fixed_calls, must_come_first
from ..grammar.expressions import TAGGED_VALUES, Element, Text, descend, holes, written
from ..grammar.files import Grammar
from ..grammar.format import Format
from ..grammar.literals import all_literals, begins_line, is_punctuation
from ..message import Message, ToolCall
from ..parser import Parser, request_format
from ..render.forgery import forging_part
from ..render.input import InputCall, RenderInput
from ..schema.types import type_of
from .slips import slips

FormatLike = str | os.PathLike[str] | Grammar | Callable[..., Parser]
Tools = list[dict[str, Any]]
_Called = dict[str, dict[str, Any]]  # the arguments by the name of the tool

_AWKWARD = (
    "a",
    "two words",
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "é",
    "語",
    "🙂",
    "\\",
    "\\n",
    "&",
    "&amp;",
    *"<>\"'{}[],=",
)
_LOOKALIKES = ("1", "007", "-2.50", "true", "None", "null", '{"a": 1}', "[]")
_NAMES = ("f", "get_weather", "files.read", "web-search2")
_KEYS = ("a", "city", "name", "max_n2", "größe")
_SCALARS = (0, 1, -17, 2**63, 0.5, -1.5e-9, 1e21, True, False, None)
_PLAIN_VALUES = ("a", "two words", "f(x[0]):\n    return {}", "é", 1, -17, 0.5, True, None)


@dataclass(frozen=True)
class Output:
    """What a model wrote.

    Args:
        chunks: The output, in the pieces in which it is streamed.
        tools: The tools of its request.
        message: What it must parse to, or None once it is cut off or damaged.
        meant: The calls that the model meant to make, where it has made one slip in them.
    """

    chunks: list[str]
    tools: Tools | None = None
    message: Message | None = field(default=None, repr=False)
    meant: Sequence[ToolCall] = ()

    @property
    def text(self) -> str:
        """The whole output."""
        return "".join(self.chunks)


class _Ingredients:
    """A format under a request's options, and the strings that put it to the test."""

    def __init__(self, grammar: FormatLike, options: dict[str, Any]) -> None:
        self.new = functools.partial(grammar if callable(grammar) else functools.partial(Parser, grammar), **options)
        request = request_format(self.new())
        if request.format.notation.offered_names:  # with no tools, it may read no calls
            request = request_format(self.new(tools=_tools({name: {} for name in _NAMES})))
        self.trims, self.start = request.trims, request.start()
        format = request.format
        literals = all_literals(format.expressions()) | {format.notation.quote}
        frame = {written(expr) for expr in (format.end, format.header) if expr}
        self.markers = sorted((literals | frame) - {""}) or ["<"]
        long = sorted(text for text in literals if not is_punctuation(text))
        pieces = st.sampled_from(_AWKWARD) | st.sampled_from(_beginnings(long))
        self.text = _strings(pieces, long + _newline_markers(format))
        if _has_flat_elements(format):  # any tag could be a key's
            strings = _strings(pieces, [*long, ">"])
        elif _has_tagged_values(format):
            strings = _strings(pieces, long + _tag_starts(long))
        else:  # inside quotes even a whole marker is data (rule 17)
            strings = _strings(pieces | st.sampled_from(self.markers), [format.notation.quote])
        scalars = strings | st.sampled_from(_LOOKALIKES) | st.sampled_from(_SCALARS)
        values = scalars | _containers(scalars | _containers(scalars))
        self.arguments = st.lists(st.tuples(st.sampled_from(_KEYS), values), max_size=4).map(dict)
        self.strings = strings.map(str.strip) if format.notation.trims_values else strings
        ways = fixed_calls(format.canonical.calls) if format.canonical.calls else []
        self.fixed_calls = ways if all(name or keys for name, keys in ways) else []  # if it can write no others
        openers = (format.calls, *(block.opener for block in format.answers))
        self.needs_lines = any(map(begins_line, filter(None, openers)))

    def draw_calls(self, draw: st.DrawFn, called: _Called, strings: st.SearchStrategy[str]) -> _Called:
        """The calls as they are, or one that the format can write where it fixes their names or keys."""
        if not (called and self.fixed_calls):
            return called
        name, keys = draw(st.sampled_from(self.fixed_calls))
        first, arguments = next(iter(called.items()))
        return {name or first: {key: draw(strings) for key in sorted(keys)} or arguments}


def _beginnings(markers: list[str]) -> list[str]:
    return sorted({text[:n] for text in markers for n in (2, len(text) // 2, -1)} - {*markers}) or ["<"]


def _tag_starts(markers: list[str]) -> list[str]:
    """`<arg` and `</` for the marker `</arg>`. In a value, they may be a tag or a garbled closer (rule 30)."""
    closers = [marker[:-1] for marker in markers if "</" in marker and marker.endswith(">")]
    return ["</", *(closer.replace("</", "<") for closer in closers)] if closers else []


def _newline_markers(format: Format) -> list[str]:
    return [node.text for node in descend(format.newline) if isinstance(node, Text)] if format.newline else []


def _has_flat_elements(format: Format) -> bool:
    return any(isinstance(node, Element) and not node.nests for expr in format.expressions() for node in descend(expr))


def _has_tagged_values(format: Format) -> bool:
    nodes = (node for expr in format.expressions() for node in descend(expr))
    return any(isinstance(node, Element) or holes(node) & TAGGED_VALUES for node in nodes)


def _strings(pieces: st.SearchStrategy[str], forbidden: list[str]) -> st.SearchStrategy[str]:
    def join(parts: list[str]) -> str:
        text = "".join(parts)
        for marker in filter(None, forbidden):
            text = text.replace(marker, marker[:-1] + "…")
        return text

    return st.lists(pieces, max_size=5).map(join)


def _containers(values: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    return st.lists(values, max_size=2) | st.lists(st.tuples(st.sampled_from(_KEYS), values), max_size=2).map(dict)


def _schema(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(item) for key, item in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [_schema(item) for item in value]} if value else {"type": "array"}
    return {"type": type_of(value)}


@st.composite
def _messages(draw: st.DrawFn, ingredients: _Ingredients) -> tuple[Message, Tools]:
    format, tidy = ingredients.start.format, str.strip if ingredients.trims else str
    count = draw(st.sampled_from((1, 2, 0, 1, 3))) if ingredients.start.reads_calls else 0
    first = draw(st.integers(0, len(_NAMES) - 1)) if count else 0
    called: _Called = {name: draw(ingredients.arguments) for name in (_NAMES * 2)[first : first + count]}
    called = ingredients.draw_calls(draw, called, ingredients.strings)
    if forging_part(format, RenderInput(calls=[InputCall(name, given) for name, given in called.items()])):
        called = {name: {} for name in called}  # quotes hold any marker, but not the end of a turn and a new header
    reasoning = tidy(draw(ingredients.text)) if format.thoughts else ""
    content = "" if called and format.calls and must_come_first(format.calls) else tidy(draw(ingredients.text))
    if format.fallback and not called and not content.strip():
        content = "a"
    if ingredients.needs_lines and not ingredients.trims:  # the newline before a marker is then the field's own
        reasoning, content = reasoning and reasoning + "\n", content + "\n"
    content = ingredients.start.content_prefix + content
    return Message(reasoning=reasoning, content=content, tool_calls=_calls(called)), _tools(called or {"f": {}})


def _calls(called: _Called) -> list[ToolCall]:
    return [ToolCall(f"call_{n}", name, json.dumps(given)) for n, (name, given) in enumerate(called.items())]


def _tools(called: _Called) -> Tools:
    functions = [
        {"name": name, "parameters": _schema(given) | {"required": [*given]}} for name, given in called.items()
    ]
    return [{"type": "function", "function": function} for function in functions]


@st.composite
def _slipped(draw: st.DrawFn, ingredients: _Ingredients) -> Output:
    arguments = st.lists(st.tuples(st.sampled_from(_KEYS), st.sampled_from(_PLAIN_VALUES)), max_size=3).map(dict)
    called = {name: draw(arguments) for name in draw(st.lists(st.sampled_from(_NAMES), min_size=1, max_size=3))}
    called = ingredients.draw_calls(draw, called, st.sampled_from(("a", "two words", "é")))
    message, tools = Message(content=ingredients.start.content_prefix, tool_calls=_calls(called)), _tools(called)
    parser = ingredients.new(tools=tools)
    # A call of plain words alone has nothing that can slip.
    texts = [slip.text for slip in slips(parser, message)] or [parser.render(message)]
    return Output(draw(chunkings(draw(st.sampled_from(texts)))), tools, meant=message.tool_calls)


@st.composite
def _outputs(
    draw: st.DrawFn, ingredients: _Ingredients, damage: Callable[[st.DrawFn, _Ingredients, str], str] | None
) -> Output:
    message, tools = draw(_messages(ingredients))
    text = ingredients.new(tools=tools).render(message)
    if damage:
        return Output(draw(chunkings(damage(draw, ingredients, text))), tools)
    return Output(draw(chunkings(text)), tools, message)


def _cut_off(draw: st.DrawFn, ingredients: _Ingredients, text: str) -> str:
    return text[: len(text) - draw(st.sampled_from(range(len(text) + 1)))]


def _damage(draw: st.DrawFn, ingredients: _Ingredients, text: str) -> str:
    markers = "|".join(map(re.escape, sorted(ingredients.markers, key=len, reverse=True)))
    pieces = re.findall(rf"{markers}|\w+|\s+|.", text) or [""]
    for kind in draw(
        st.lists(st.sampled_from(("drop", "double", "insert", "move", "shuffle")), min_size=1, max_size=4)
    ):
        places = st.sampled_from(range(len(pieces)))
        at = draw(places)
        if kind == "insert":
            pieces[at] += draw(st.sampled_from(ingredients.markers))
        elif kind == "move":
            pieces.insert(draw(places), pieces.pop(at))
        elif kind == "shuffle":
            pieces[at : at + 8] = draw(st.permutations(pieces[at : at + 8]))
        elif kind == "double":
            pieces[at] += pieces[at]
        else:
            pieces[at] = ""
    text = "".join(pieces)
    return _cut_off(draw, ingredients, text) if draw(st.booleans()) else text


def messages(grammar: FormatLike, **options: Any) -> st.SearchStrategy[tuple[Message, Tools]]:
    """A message that the format can hold, and the tools that it calls.

    Args:
        grammar: A parser's name, a `.grammar` file, a `Grammar`, or a factory of parsers.
        **options: Those of `Parser`, but for `tools`, which are drawn.
    """
    return _messages(_Ingredients(grammar, options))


def outputs(grammar: FormatLike, **options: Any) -> st.SearchStrategy[Output]:
    """Well-formed output, with the message that it stands for.

    Args:
        grammar: A parser's name, a `.grammar` file, a `Grammar`, or a factory of parsers.
        **options: Those of `Parser`, but for `tools`, which are drawn.
    """
    return _outputs(_Ingredients(grammar, options), None)


def truncated(grammar: FormatLike, **options: Any) -> st.SearchStrategy[Output]:
    """Well-formed output, cut off at any character.

    Args:
        grammar: A parser's name, a `.grammar` file, a `Grammar`, or a factory of parsers.
        **options: Those of `Parser`, but for `tools`, which are drawn.
    """
    return _outputs(_Ingredients(grammar, options), _cut_off)


def damaged(grammar: FormatLike, **options: Any) -> st.SearchStrategy[Output]:
    """Output with pieces dropped, doubled, moved or shuffled and markers inserted, and perhaps cut off.

    Args:
        grammar: A parser's name, a `.grammar` file, a `Grammar`, or a factory of parsers.
        **options: Those of `Parser`, but for `tools`, which are drawn.
    """
    return _outputs(_Ingredients(grammar, options), _damage)


def slipped(grammar: FormatLike, **options: Any) -> st.SearchStrategy[Output]:
    """A turn of calls with one slip: a marker or a closing bracket dropped or doubled, or a marker clipped.

    Args:
        grammar: A parser's name, a `.grammar` file, a `Grammar`, or a factory of parsers. It must read calls.
        **options: Those of `Parser`, but for `tools`, which are drawn.
    """
    ingredients = _Ingredients(grammar, options)
    if not ingredients.start.reads_calls:
        raise InvalidRequestError("slips are made in calls, and this parser reads none", "grammar")
    return _slipped(ingredients)


def chunkings(text: str) -> st.SearchStrategy[list[str]]:
    """The text as deltas: a few, of which some may be empty, or many of one size.

    Args:
        text: What the deltas join up to.
    """
    anywhere = st.lists(st.sampled_from(range(len(text) + 1)), max_size=6).map(sorted)
    even = st.integers(1, 8).map(lambda size: list(range(size, len(text), size)))
    return (anywhere | even).map(lambda cuts: [text[a:b] for a, b in itertools.pairwise([0, *cuts, len(text)])])
