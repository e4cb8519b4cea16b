"""A decoding constraint for the turn after its reasoning: what it allows, the parser reads as valid calls."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..engine.request import RequestFormat
from ..engine.run.calls import fresh_id
from ..errors import InvalidRequestError
from ..grammar.alternatives import as_written, has_call, markers, must_come_first, takes_many_calls
from ..grammar.expressions import (
    Call,
    Choice,
    Expr,
    Hole,
    Record,
    Repeat,
    Splice,
    Text,
    descend,
    holes,
    may_be_empty,
    written,
)
from ..render.input import InputCall
from ..render.spellings import NoSpellingLeft, Speller
from .arguments import Parameters
from .calls import ToolCalls
from .form import Loop, Node, Run, either, lark, none_of, optional, row, structural_tag
from .params import StructuredOutputsParams

_LAYOUT = r"[ \n]{0,4}"  # bounded, so that a model cannot stall


def tool_constraint(
    turn: RequestFormat, mode: str, name: str | None, backend: str, parallel_tool_calls: bool
) -> StructuredOutputsParams | None:
    if backend not in ("guidance", "xgrammar"):
        raise InvalidRequestError(
            f"the back end {backend!r} cannot constrain calls: use guidance or xgrammar", "backend"
        )
    if name is not None and name not in (turn.tools or ()):
        raise InvalidRequestError(f"tool_choice names {name!r}, which is not in `tools`", "tool_choice")
    if not turn.tools:
        if mode == "required":
            raise InvalidRequestError('tool_choice "required" needs at least one tool in `tools`', "tool_choice")
        return None
    if not turn.format.calls or not turn.format.parses_calls:
        raise InvalidRequestError("cannot constrain tool calls: this parser has no tool half", "tool_choice")
    added = {}
    if backend == "guidance" or turn.tokenizer is not None:  # llguidance matches an added token by its id alone
        added = {turn.tokens.vocabulary.added[token]: token for token in turn.tokens.markers}
    schemas = {key: schema for key, schema in turn.tools.items() if mode != "none" and name in (None, key)}
    node = _ConstraintBuilder(turn, turn.format.calls, schemas, backend == "xgrammar", parallel_tool_calls).whole(mode)
    if backend == "guidance":
        return StructuredOutputsParams(grammar=lark(node, added))
    return StructuredOutputsParams(structural_tag=json.dumps(structural_tag(node, added), ensure_ascii=False))


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        re.error,
    ) as error:  # a schema may hold anything anywhere
        raise InvalidRequestError(f"cannot constrain the tool {name!r} in this format: {error}", "tools") from error


def _beginnings(expr: Expr, bare: bool = False) -> set[str]:
    """Each literal that can come first. One that follows `^` counts only if `bare`."""
    if isinstance(expr, Text | Record | Splice):
        return {"{"} if isinstance(expr, Record) else {text.strip() for text, _ in _spliced(expr)} - {""}
    found: set[str] = set()
    for item in expr.children[:1] if isinstance(expr, Repeat) else expr.children:
        found |= _beginnings(item, bare)
        if not isinstance(expr, Choice) and (not may_be_empty(item) or ("^" in holes(item) and not bare)):
            break
    return found


def _spliced(expr: Expr) -> set[tuple[str, bool]]:
    """A literal's spellings up to its first hole, each with whether it is whole."""
    if isinstance(expr, Text) or not expr.children:
        return {(written(expr), isinstance(expr, Text))}
    if isinstance(expr, Choice):
        return set().union(*map(_spliced, expr.items))
    found = {("", True)}
    for item in expr.children[:1] if isinstance(expr, Repeat) else expr.children:
        found = {(a + b * whole, whole and ends) for a, whole in found for b, ends in _spliced(item)}
    return found | {("", True)} if isinstance(expr, Repeat) and expr.optional else found


class _ConstraintBuilder:
    def __init__(
        self, turn: RequestFormat, calls: Expr, schemas: Mapping[str, Any], for_xgrammar: bool, parallel: bool
    ) -> None:
        self.format = format = turn.format
        self.calls, self.parallel = calls, parallel
        self.ends = markers(format.end)
        self.header = written(as_written(format.header)) if format.header and format.in_messages else ""
        edges = [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer) if edge]
        self.barred = tuple(sorted(_beginnings(Choice((calls, *edges)))))
        leaves = (node for node in descend(as_written(calls, False)) if isinstance(node, Hole) or written(node))
        first = next(node for node in leaves if not node.children)
        self.labelled = isinstance(first, Hole) and first.name == "LABEL"  # which then stands before the opener
        self.tools: list[ToolCalls] = []
        reader = replace(turn, format=replace(format, thoughts=()), prompt=None, switched=None)
        for name, schema in schemas.items():
            with _blaming(name):
                self.tools.append(tool := ToolCalls(format.notation, name, Parameters(schema, for_xgrammar)))
                self._check_words(reader, tool)

    def whole(self, mode: str) -> Node:
        format, barred = self.format, self.barred
        layout, free = Run(_LAYOUT, barred), Run("", barred, free=True)
        bare = _beginnings(self.calls, bare=True) - _beginnings(self.calls)
        # Where a call needs no opener, content must not begin as one does.
        first = replace(free, pattern=_LAYOUT + none_of(" \t\r\n" + "".join(m[0] for m in (*bare, *barred))))
        texts = [layout] if mode == "required" else [first, layout] if bare else [free]
        starts: list[tuple[Node, Run]] = [("", text) for text in texts]
        closer = last_closer = ""
        for answer in format.answers[:1]:
            opener = self._opening(layout, written(as_written(answer.opener, header=False)))
            # In a message, a word cannot begin the next one.
            inside = replace(texts[0], barred=tuple(m for m in barred if not (format.in_messages and m[0].isalnum())))
            starts += [(opener, inside)] * (mode != "required" or not format.in_messages)
            if answer.closer:
                closer, last_closer = (written(as_written(answer.closer, avoid=a)) for a in (self.ends, ()))

        def ending(text: Run) -> Node:
            return either([text, replace(text, then=last_closer.rstrip()), replace(text, then=last_closer)])

        turns: list[Node] = [row(start, ending(text)) for start, text in starts if mode != "required"]
        for is_bare in (True, False) if bare and self.tools else [False] * bool(self.tools):
            if must_come_first(self.calls) and not is_bare:
                continue
            lead, rest, between, end = self._wrapper(is_bare)
            entries = [self._opening(layout, lead)]
            for start, text in [] if is_bare else starts:
                entries += [row(start, self._opening(text, lead))] * (not format.in_messages)
                entries += [row(start, replace(text, then=closer), self._opening(layout, lead))] * bool(closer)
            goes_on = mode == "auto" and not bare and not format.in_messages
            later = layout if closer or not goes_on else free  # content after its closer would make that a stray
            again = row(between, self._opening(later, lead), rest)
            more = Loop(again) if self.parallel and not is_bare and not takes_many_calls(self.calls) else ""
            turns.append(row(either(entries), rest, more, end, ending(later) if goes_on else ""))
        return either(turns)

    def _opening(self, text: Run, marker: str) -> Node:
        """Text and then an opener. The prompt may have supplied the header, and an implicit end has none."""
        labels = ["", *(tool.name for tool in self.tools if self.labelled)]
        headers = {"", self.header}
        return either(replace(text, then=(h + label + marker).lstrip()) for h in sorted(headers) for label in labels)

    def _wrapper(self, bare: bool) -> tuple[str, Node, str, Node]:
        """The opener, what follows it, and the closer of a message before another and at the end."""
        groups = [self.tools] if takes_many_calls(self.calls) else [[tool] for tool in self.tools]
        rows = [row(self._walk(as_written(self.calls, False), group, bare))[self.labelled :] for group in groups]
        lead, last = rows[0][0], rows[0][-1]
        if not isinstance(lead, str):
            raise InvalidRequestError("cannot constrain tool calls: this format's calls begin with no marker", "tools")
        end = next((end for end in self.ends if isinstance(last, str) and last.endswith(end)), "")
        between = ""
        if end:  # an end token never reaches a back end, so the turn has to be able to end before it
            rows = [(*parts[:-1], str(parts[-1]).removesuffix(end)) for parts in rows]
            other = row(self._walk(as_written(self.calls, False, self.ends), groups[0], bare))[-1]
            between = str(other).removeprefix(str(rows[0][-1]))
        return lead, either(parts[1:] for parts in rows), between, optional(end)

    def _walk(self, expr: Expr, tools: list[ToolCalls], bare: bool) -> Node:
        if isinstance(expr, Text):
            return expr.text
        if isinstance(expr, Call) and len(tools) > 1:
            rows = [row(self._walk(expr, [tool], bare)) for tool in tools]
            shared = isinstance(rows[0][0], str)  # it stays outside the choice, since it may be the opener
            return row(rows[0][:shared], either(parts[shared:] for parts in rows))
        if isinstance(expr, Hole) and len(tools) > 1:
            return either(tool.hole(expr.name) for tool in tools)
        if isinstance(expr, Choice):
            return self._walk(next(item for item in expr.items if bare or not must_come_first(item)), tools, bare)
        if isinstance(expr, Repeat) and (has_call(expr) or not expr.many or not expr.written):
            item = self._walk(expr.items[0], tools, bare) if expr.written else ""
            more = row(*(self._walk(separator, tools, bare) for separator in expr.items[1:]), item)
            return row(item, Loop(more) if expr.many and self.parallel and more else "")
        if not isinstance(expr, Hole | Record | Repeat):
            return row(*(self._walk(item, tools, bare) for item in expr.children))
        with _blaming(tools[0].name):
            if isinstance(expr, Hole):
                return tools[0].hole(expr.name)
            return tools[0].record(expr) if isinstance(expr, Record) else tools[0].arguments(expr)

    def _check_words(self, reader: RequestFormat, tool: ToolCalls) -> None:
        """Most formats cannot escape a name or a key, so the parser is asked whether each reads back."""
        notation, keys = self.format.notation, tool.keys() if "KEY" in holes(self.calls) else []

        def reads_back(keys: list[str]) -> bool:
            call = InputCall(tool.name, dict.fromkeys(keys, "x"), fresh_id(notation.ids, tool.name, 0))
            stream = reader.open()
            with contextlib.suppress(NoSpellingLeft):
                stream.finish(Speller(notation, [call], 0, True).write(as_written(self.calls, False)))
            read = [(c.name, c.complete and json.loads(c.arguments)) for c in stream.message().tool_calls]
            return read == [(call.name, call.arguments)]

        if not reads_back(keys):
            key = next((key for key in keys if reads_back([]) and not reads_back([key])), None)
            raise ValueError("its name would not read back" if key is None else f"the key {key!r} would not read back")
