"""A decoding constraint for the turn after its reasoning: what it allows, the parser reads as valid calls.

The format has been checked, and only the first of its alternatives is written. For `calls = "<c>" NAME ARGS "</c>"`
and the one tool `f`, the turn is as follows, where text cannot hold `<c>` or a reasoning marker:

    required:  layout "<c>" "f" json "</c>" (layout "<c>" "f" json "</c>")*
    auto:      text | text "<c>" "f" json "</c>" (text "<c>" "f" json "</c>")* text
    none:      text

A wrapper is the markup around one call or several. It is bare where it has no opener, and so must begin the content.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..engine.compile.markers import markers_in, text_of
from ..engine.request import RequestFormat
from ..errors import InvalidRequestError
from ..grammar.alternatives import as_written, has_call, markers, must_come_first, takes_many_calls
from ..grammar.expressions import Call, Choice, Expr, Hole, Record, Repeat, Text, descend, holes, written
from ..grammar.literals import opening_markers
from ..render.input import InputCall
from ..render.spellings import NoSpellingLeft, Speller
from .arguments import Parameters, any_arguments
from .calls import CallConstraint
from .for_guidance import lark_grammar
from .for_xgrammar import structural_tag
from .form import Loop, Node, Run, either, none_of, optional, row
from .params import LeftOut, ToolConstraint

_SCHEMA_FAULTS = (ValueError, TypeError, AttributeError, RecursionError)  # a schema may hold anything anywhere
_LAYOUT = r"[ \n]{0,4}"  # bounded, so that a model cannot stall


def tool_constraint(
    request: RequestFormat, mode: str, name: str | None, backend: str, relaxed: Collection[str], *, parallel: bool
) -> ToolConstraint | None:
    """The constraint of a request, or None where it has no tools.

    Args:
        request: Its format and tools.
        mode: "auto", "required" or "none".
        name: The one tool that is required, if `tool_choice` names one.
        backend: "guidance" or "xgrammar".
        relaxed: The names of the tools that are held to as much of their schemas as can be enforced.
        parallel: Whether the turn may have more than one call.
    """
    if backend not in ("guidance", "xgrammar"):
        raise InvalidRequestError(
            f"the back end {backend!r} cannot constrain calls: use guidance or xgrammar", "backend"
        )
    if name is not None and name not in (request.tools or ()):
        raise InvalidRequestError(f"tool_choice names {name!r}, which is not in `tools`", "tool_choice")
    if not request.tools:
        if mode == "required":
            raise InvalidRequestError('tool_choice "required" needs at least one tool in `tools`', "tool_choice")
        return None
    calls = request.format.canonical.calls
    if not calls or not request.format.parses_calls:
        raise InvalidRequestError("cannot constrain tool calls: this parser has no tool half", "tool_choice")
    added = {}
    if backend == "guidance" or request.tokenizer is not None:  # llguidance matches an added token by its id alone
        added = {request.tokens.vocabulary.added[token]: token for token in request.tokens.markers}
    schemas = {key: schema for key, schema in request.tools.items() if mode != "none" and name in (None, key)}
    tools = _call_constraints(request, calls, schemas, relaxed, for_xgrammar=backend == "xgrammar")
    node = _ConstraintBuilder(request, calls, tools, mode, parallel=parallel).turn()
    if backend == "guidance":
        constraint = ToolConstraint(grammar=lark_grammar(node, added))
    else:
        constraint = ToolConstraint(structural_tag=json.dumps(structural_tag(node, added), ensure_ascii=False))
    constraint._left_out = tuple(
        LeftOut(tool.name, keyword) for tool in tools for keyword in sorted(tool.parameters.left_out)
    )
    return constraint


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Words a failure as a fault of one tool."""
    try:
        yield
    except _SCHEMA_FAULTS as error:
        raise InvalidRequestError(f"cannot constrain the tool {name!r} in this format: {error}", "tools") from error


def _call_constraints(
    request: RequestFormat, calls: Expr, schemas: Mapping[str, Any], relaxed: Collection[str], *, for_xgrammar: bool
) -> list[CallConstraint]:
    after_reasoning = replace(request, format=replace(request.format, thoughts=()), prompt=None, switched=None)
    call_markers = tuple(map(text_of, markers_in([request.format.calls or calls])))  # dialects included

    def checked(name: str, parameters: Parameters) -> CallConstraint:
        tool = CallConstraint(request.format.notation, name, parameters, call_markers)
        _check_words(after_reasoning, calls, tool)
        return tool

    tools = []
    for name, schema in schemas.items():
        with _blaming(name):
            try:
                terms = {"for_xgrammar": for_xgrammar, "is_relaxed": name in relaxed}
                tools.append(checked(name, Parameters(schema, tools=len(schemas), **terms)))
            except _SCHEMA_FAULTS:
                if name not in relaxed:
                    raise
                tools.append(checked(name, any_arguments(for_xgrammar=for_xgrammar)))
    return tools


def _check_words(request: RequestFormat, calls: Expr, tool: CallConstraint) -> None:
    """Most formats cannot escape a name or a key, so the parser is asked whether each reads back."""

    def reads_back(keys: list[str]) -> bool:
        call = InputCall(tool.name, dict.fromkeys(keys, "x"), tool.notation.id_form.fresh(tool.name, 0))
        try:
            text = Speller(tool.notation, [call], 0, may_be_bare=True).write(as_written(calls, header=False))
        except NoSpellingLeft:
            return False
        read = request.read(text).tool_calls
        if len(read) != 1 or not read[0].complete:
            return False
        return (read[0].name, json.loads(read[0].arguments)) == (call.name, call.arguments)

    keys = tool.keys() if "KEY" in holes(calls) else []
    if reads_back(keys):
        return
    if reads_back([]):
        for key in keys:
            if not reads_back([key]):
                raise ValueError(f"the key {key!r} would not read back")
    raise ValueError("its name would not read back")


class _Content(NamedTuple):
    """One way in which a turn's content can begin, and the text that may follow."""

    opener: Node
    text: Run


class _Wrapper(NamedTuple):
    opener: str
    body: Node  # all that follows the opener, less an end token
    between: str  # in the place of that end token, where another wrapper follows
    end: Node  # that end token, where it is the last


class _ConstraintBuilder:
    def __init__(
        self, request: RequestFormat, calls: Expr, tools: list[CallConstraint], mode: str, *, parallel: bool
    ) -> None:
        self._format = format = request.format.canonical
        self._calls = calls
        self._tools = tools
        self._mode = mode
        self._parallel = parallel
        self._ends = markers(format.end)
        self._header = written(as_written(format.header)) if format.header and format.in_messages else ""
        self._is_labelled = _begins_with_label(calls)

        edges = [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer) if edge]
        # The parser would read a call that free text began in a dialect, so those openers are barred too.
        barred = opening_markers(Choice((request.format.calls or calls, *edges)))
        if tools:  # Any other marker of a call could read as a call with a slip in it, which no schema has checked.
            barred |= set(map(text_of, markers_in([calls])))
        self._barred = tuple(sorted(barred))
        self._bare_openers = opening_markers(calls, at_start=True) - opening_markers(calls)
        self._layout = Run(_LAYOUT, self._barred)
        self._free_text = Run("", self._barred, free=True)

        closer = format.answers[0].closer if format.answers else None
        self._closer_before_calls = written(as_written(closer, avoid=self._ends)) if closer else ""
        self._last_closer = written(as_written(closer)) if closer else ""

    def turn(self) -> Node:
        contents = self._contents()
        turns: list[Node] = []
        if self._mode != "required":
            turns += [row(content.opener, self._ending(content.text)) for content in contents]
        if self._tools and self._bare_openers:
            wrapper = self._wrapper(bare=True)
            turns.append(row(self._opening(self._layout, wrapper.opener), wrapper.body, wrapper.end))
        if self._tools and not must_come_first(self._calls):
            turns.append(self._turn_with_calls(contents))
        return either(turns)

    def _contents(self) -> list[_Content]:
        if self._mode == "required":
            texts = [self._layout]
        elif self._bare_openers:  # content must not begin as a bare wrapper does
            initials = [marker[0] for marker in (*self._bare_openers, *self._barred)]
            texts = [replace(self._free_text, pattern=_LAYOUT + none_of([*" \t\r\n", *initials])), self._layout]
        else:
            texts = [self._free_text]
        contents = [_Content("", text) for text in texts]
        in_messages = self._format.in_messages
        if not self._format.answers or (in_messages and self._mode == "required"):
            return contents
        opener = self._opening(self._layout, written(as_written(self._format.answers[0].opener, header=False)))
        text = texts[0]
        if in_messages:  # inside a message, a word cannot begin the next one
            text = replace(text, barred=tuple(marker for marker in self._barred if not marker[0].isalnum()))
        return [*contents, _Content(opener, text)]

    def _turn_with_calls(self, contents: list[_Content]) -> Node:
        wrapper = self._wrapper(bare=False)
        opening = self._opening(self._layout, wrapper.opener)
        entries = [opening]
        for content in contents:
            if not self._format.in_messages:
                entries.append(row(content.opener, self._opening(content.text, wrapper.opener)))
            if self._closer_before_calls:
                entries.append(row(content.opener, replace(content.text, then=self._closer_before_calls), opening))
        goes_on = self._mode == "auto" and not self._bare_openers and not self._format.in_messages
        # Content after its closer would make that closer a stray.
        later_text = self._free_text if goes_on and not self._closer_before_calls else self._layout
        parts = [either(entries), wrapper.body]
        if self._parallel and not takes_many_calls(self._calls):
            parts.append(Loop(row(wrapper.between, self._opening(later_text, wrapper.opener), wrapper.body)))
        parts.append(wrapper.end)
        if goes_on or "calls_in_answer" in self._format.writes:
            parts.append(self._ending(later_text))
        return row(*parts)

    def _opening(self, text: Run, marker: str) -> Node:
        """Text and then an opener. The prompt may have supplied the header, and an implicit end has none."""
        labels = [""]
        if self._is_labelled:
            labels += [tool.name for tool in self._tools]
        headers = sorted({"", self._header})
        return either(replace(text, then=(header + label + marker).lstrip()) for header in headers for label in labels)

    def _ending(self, text: Run) -> Node:
        """The turn's last text, with or without the answer's closer."""
        return either(replace(text, then=closer) for closer in ("", self._last_closer.rstrip(), self._last_closer))

    def _wrapper(self, *, bare: bool) -> _Wrapper:
        groups = [self._tools] if takes_many_calls(self._calls) else [[tool] for tool in self._tools]
        calls = as_written(self._calls, header=False)
        rows = [row(self._walk(calls, group, bare=bare)) for group in groups]
        if self._is_labelled:  # `_opening` writes the label
            rows = [parts[1:] for parts in rows]
        opener, last = rows[0][0], rows[0][-1]
        if not isinstance(opener, str):
            raise InvalidRequestError("cannot constrain tool calls: this format's calls begin with no marker", "tools")
        end = next((end for end in self._ends if isinstance(last, str) and last.endswith(end)), "")
        between = ""
        if end:  # an end token never reaches a back end, so the turn has to be able to end before it
            rows = [(*parts[:-1], str(parts[-1]).removesuffix(end)) for parts in rows]
            not_last = as_written(self._calls, header=False, avoid=self._ends)
            closer = row(self._walk(not_last, groups[0], bare=bare))[-1]
            between = str(closer).removeprefix(str(rows[0][-1]))
        return _Wrapper(opener, either(parts[1:] for parts in rows), between, optional(end))

    def _walk(self, expr: Expr, tools: list[CallConstraint], *, bare: bool) -> Node:
        """The constraint for a part of the wrapper, in which any of the tools may be called."""
        if isinstance(expr, Text):
            return expr.text
        if isinstance(expr, Call) and len(tools) > 1:
            return _any_call([row(self._walk(expr, [tool], bare=bare)) for tool in tools])
        if isinstance(expr, Hole) and len(tools) > 1:
            return either(_tool_part(expr, tool) for tool in tools)
        if isinstance(expr, Choice):
            first = next(item for item in expr.items if bare or not must_come_first(item))
            return self._walk(first, tools, bare=bare)
        if isinstance(expr, Repeat) and not _is_argument_loop(expr):
            return self._repeat(expr, tools, bare=bare)
        if isinstance(expr, Hole | Record | Repeat):
            return _tool_part(expr, tools[0])
        return row(*(self._walk(item, tools, bare=bare) for item in expr.children))

    def _repeat(self, expr: Repeat, tools: list[CallConstraint], *, bare: bool) -> Node:
        item = self._walk(expr.items[0], tools, bare=bare) if expr.written else ""
        another = row(*(self._walk(separator, tools, bare=bare) for separator in expr.items[1:]), item)
        if expr.many and self._parallel and another:
            return row(item, Loop(another))
        return row(item)


def _begins_with_label(calls: Expr) -> bool:
    """Whether the tool's name stands before the wrapper's opener."""
    leaves = (node for node in descend(as_written(calls, header=False)) if not node.children)
    first = next(leaf for leaf in leaves if isinstance(leaf, Hole) or written(leaf))
    return isinstance(first, Hole) and first.name == "LABEL"


def _is_argument_loop(expr: Repeat) -> bool:
    return expr.many and expr.written and not has_call(expr)


def _any_call(rows: list[tuple[Node, ...]]) -> Node:
    """One of the tools' calls. The markup that begins them all stays outside the choice, since it may be the opener."""
    first = rows[0][0]
    if isinstance(first, str):
        return row(first, either(parts[1:] for parts in rows))
    return row(either(rows))


def _tool_part(expr: Hole | Record | Repeat, tool: CallConstraint) -> Node:
    with _blaming(tool.name):
        try:
            return tool.part(expr)
        except _SCHEMA_FAULTS:
            if not tool.parameters.is_relaxed:
                raise
            return tool.with_any_arguments().part(expr)
