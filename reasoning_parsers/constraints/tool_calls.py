"""A decoding constraint for the turn after its reasoning: what it allows, the parser reads as valid calls.

The format has been checked, and only the first of its alternatives is written. For `calls = "<c>" NAME ARGS "</c>"`
and the one tool `f`, the turn is as follows, where text cannot hold `<c>` or a reasoning marker:

    required:  layout "<c>" "f" json "</c>" (layout "<c>" "f" json "</c>")*
    auto:      text | text "<c>" "f" json "</c>" (text "<c>" "f" json "</c>")* text
    none:      text

The markup around calls comes from `wrappers.py`. This file decides what text may stand before, between and after it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..engine.compile.markers import markers_in, text_of
from ..engine.request import RequestFormat
from ..errors import InvalidRequestError
from ..grammar.alternatives import (
    as_written,
    describe_calls,
    markers,
    must_come_first,
    serves,
)
from ..grammar.expressions import Choice, Expr, holes, written
from ..grammar.literals import begins_line, closing_tags, opening_markers
from ..render.input import InputCall
from ..render.spellings import NoSpellingLeft, Speller
from .arguments import Parameters, any_arguments
from .calls import CallConstraint
from .for_guidance import lark_grammar
from .for_xgrammar import structural_tag
from .form import LAYOUT, Loop, Node, Run, either, row
from .names import bare_names, named_markers, start_of_no_name
from .params import LeftOut, ToolConstraint
from .wrappers import SCHEMA_FAULTS, Wrapper, Wrappers, blaming_tool, without_bare_loop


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
    calls = without_bare_loop(calls)
    added = {}
    if backend == "guidance" or request.tokenizer is not None:  # llguidance matches an added token by its id alone
        added = request.tokens.marker_ids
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


def _call_constraints(
    request: RequestFormat, calls: Expr, schemas: Mapping[str, Any], relaxed: Collection[str], *, for_xgrammar: bool
) -> list[CallConstraint]:
    after_reasoning = replace(request, format=replace(request.format, thoughts=()), prompt=None, switched=None)
    call_markers = tuple(map(text_of, markers_in([request.format.calls or calls])))  # dialects included

    def checked(name: str, parameters: Parameters) -> CallConstraint:
        tool = CallConstraint(request.format.notation, name, parameters, call_markers + closing_tags(calls, [name]))
        tool = tool.fitted_to(calls)
        _check_words(after_reasoning, calls, tool)
        return tool

    tools = []
    for name, schema in schemas.items():
        with blaming_tool(name):
            try:
                options = {"for_xgrammar": for_xgrammar, "is_relaxed": name in relaxed}
                tools.append(checked(name, Parameters(schema, tools=len(schemas), **options)))
            except SCHEMA_FAULTS:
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

    if not serves(calls, tool.name, tool.fixed_keys):
        raise ValueError(f"it writes only {describe_calls(calls)}")
    keys = list(tool.fixed_keys) or (tool.keys() if "KEY" in holes(calls) else [])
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
        self._wrappers = Wrappers(format, calls, tools, parallel=parallel)
        self._bare_names = bare_names(calls, request.tools or ())

        edges = [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer) if edge]
        # The parser would read a call that free text began in a dialect, so those openers are barred too.
        barred = opening_markers(Choice((request.format.calls or calls, *edges)))
        if tools:  # Any other marker of a call could read as a call with a slip in it, which no schema has checked.
            barred |= set(map(text_of, markers_in([calls])))
        barred = named_markers(format, barred, request.tools or ())
        self._barred = tuple(sorted(barred))
        self._bare_openers = opening_markers(calls, at_start=True) - opening_markers(calls)
        self._has_bare = bool(self._bare_openers or self._bare_names)
        self._layout = Run(LAYOUT, self._barred)
        self._free_text = Run("", self._barred, free=True)

        closer = format.answers[0].closer if format.answers else None
        self._closer_before_calls = written(as_written(closer, avoid=self._ends)) if closer else ""
        self._last_closer = written(as_written(closer)) if closer else ""

    def turn(self) -> Node:
        contents = self._contents()
        turns: list[Node] = []
        if self._mode != "required":
            turns += [row(content.opener, self._ending(content.text)) for content in contents]
        if self._tools and self._has_bare:
            layout = Run("", self._barred) if self._is_direct else self._layout
            turns.append(self._calls_from(self._wrappers.of(bare=True), lambda opener: self._opening(layout, opener)))
        if self._tools and not must_come_first(self._calls):
            turns.append(self._calls_from(self._wrappers.of(bare=False), lambda opener: self._entry(contents, opener)))
        return either(turns)

    @property
    def _is_direct(self) -> bool:
        """Whether whitespace at the start of the turn says that no bare call follows."""
        return self._format.notation.bare_direct and not self._format.thoughts

    def _contents(self) -> list[_Content]:
        format = self._format
        texts = self._first_texts()
        contents = [_Content("", text) for text in texts]
        if not format.answers or (format.in_messages and self._mode == "required"):
            return contents
        opener = format.answers[0].opener
        opening = self._opening(self._layout, written(as_written(opener, header=False)), opener, is_first=True)
        text = texts[0]
        if format.in_messages:  # inside a message, a word cannot begin the next one
            text = replace(text, barred=tuple(marker for marker in self._barred if not marker[0].isalnum()))
        elif self._bare_names and self._mode != "required":  # the answer's opener stands where a name would
            return [_Content("", self._layout), _Content(opening, self._free_text)]
        return [*contents, _Content(opening, text)]

    def _first_texts(self) -> list[Run]:
        """The text with which a turn can begin. It must not begin as a bare wrapper does."""
        if self._mode == "required":
            return [self._layout]
        if not self._has_bare:
            return [self._free_text]
        initials = {marker[0] for marker in (*self._bare_openers, *self._barred)}
        start = r"\n" if self._is_direct else LAYOUT + start_of_no_name(self._bare_names, initials)
        return [replace(self._free_text, pattern=start), self._layout]

    def _entry(self, contents: list[_Content], opener: str) -> Node:
        """All that can come before the turn's first wrapper, and its opener."""
        opening = self._opening(self._layout, opener, self._calls, is_first=True)
        entries = [opening]
        for content in contents:
            if not self._format.in_messages:
                entries.append(row(content.opener, self._opening(content.text, opener, self._calls)))
            if self._closer_before_calls:
                entries.append(row(content.opener, replace(content.text, then=self._closer_before_calls), opening))
        return either(entries)

    def _calls_from(self, first: list[Wrapper], entry: Callable[[str], Node]) -> Node:
        """A turn from its start, in which the `entry` of an opener leads to one of the wrappers `first`."""
        goes_on = self._mode == "auto" and not self._has_bare and not self._format.in_messages
        # Content after its closer would make that closer a stray.
        later_text = self._free_text if goes_on and not self._closer_before_calls else self._layout
        later = self._wrappers.after_another()

        def after_another(wrapper: Wrapper) -> Node:
            return row(wrapper.between, self._opening(later_text, wrapper.opener, self._calls), wrapper.body)

        turns: list[Node] = [row(entry(wrapper.opener), wrapper.body) for wrapper in first if wrapper.ends_output]
        if closed := [wrapper for wrapper in first if not wrapper.ends_output]:
            more = [after_another(wrapper) for wrapper in later if not wrapper.ends_output]
            has_ending = goes_on or "calls_in_answer" in self._format.writes
            ending = row(closed[0].end, self._ending(later_text) if has_ending else "")
            endings = [ending, *(after_another(wrapper) for wrapper in later if wrapper.ends_output)]
            start = either(row(entry(wrapper.opener), wrapper.body) for wrapper in closed)
            turns.append(row(start, Loop(either(more)) if more else "", either(endings)))
        return either(turns)

    def _opening(self, text: Run, marker: str, rule: Expr | None = None, *, is_first: bool = False) -> Node:
        """Text and then the opener of `rule`. The prompt may have supplied the header, and an implicit end has none."""
        labels = [""]
        if self._wrappers.are_labelled:
            labels += [tool.name for tool in self._tools]
        markers = [(header + label + marker).lstrip() for header in sorted({"", self._header}) for label in labels]
        if not (rule and begins_line(rule)):
            return either(replace(text, then=marker) for marker in markers)
        at_once = [Run("", text.barred, then=marker) for marker in markers if is_first]
        return either([*at_once, *(replace(text, then="\n" + marker) for marker in markers)])

    def _ending(self, text: Run) -> Node:
        """The turn's last text, with or without the answer's closer."""
        return either(replace(text, then=closer) for closer in ("", self._last_closer.rstrip(), self._last_closer))
