"""The markup around calls, with each tool's own parts filled in. Only the first of its alternatives is written.

A wrapper is the markup around one call or several. It is bare where it has no opener, and so must begin the content.
Its opener is kept apart from its body, since free text has to end at it: `"<c>" NAME ARGS "</c>"` for the tools `f` and
`g` is one wrapper, `<c>` and then `("f" json | "g" json) "</c>"`. Where the name is the marker, each tool has its own.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import InvalidRequestError
from ..grammar.alternatives import as_written, has_call, markers, must_come_first, serves, takes_many_calls
from ..grammar.expressions import Call, Choice, Expr, Hole, Implied, Record, Repeat, Sequence, Text, descend, written
from ..grammar.format import Format
from ..grammar.literals import may_be_output_end
from .calls import CallConstraint
from .form import Data, Loop, Node, either, optional, row

SCHEMA_FAULTS = (ValueError, TypeError, AttributeError, RecursionError)  # a schema may hold anything anywhere


@contextlib.contextmanager
def blaming_tool(name: str) -> Iterator[None]:
    """Words a failure as a fault of one tool."""
    try:
        yield
    except SCHEMA_FAULTS as error:
        raise InvalidRequestError(f"cannot constrain the tool {name!r} in this format: {error}", "tools") from error


def without_bare_loop(calls: Expr) -> Expr:
    """`call+` with no markup around it is `call`, so that text may stand between two calls."""
    is_bare_loop = isinstance(calls, Repeat) and len(calls.items) == 1 and isinstance(calls.items[0], Call)
    return calls.children[0] if is_bare_loop else calls


class Wrapper(NamedTuple):
    opener: str
    body: Node  # all that follows the opener, less an end token
    between: str  # in the place of that end token, where another wrapper follows
    end: Node  # that end token, where it is the last
    ends_output: bool  # its last value runs to the end, so nothing can follow it


class Wrappers:
    """The wrappers of one request.

    Args:
        format: The format, with no dialects.
        calls: Its calls.
        tools: The tools that may be called.
        parallel: Whether a wrapper may hold more than one call.
    """

    def __init__(self, format: Format, calls: Expr, tools: list[CallConstraint], *, parallel: bool) -> None:
        self._calls = calls
        self._tools = tools
        self._parallel = parallel
        self._ends = markers(format.end)
        self._name_is_marker = format.notation.offered_names
        self.are_labelled = _begins_with_label(calls)  # the label is then left to the caller, who writes the opener

    def of(self, *, bare: bool) -> list[Wrapper]:
        """One for each opener."""
        groups = [self._tools] if takes_many_calls(self._calls) else [[tool] for tool in self._tools]
        calls = as_written(self._calls, header=False)
        rows = [self._from_opener(row(self._walk(calls, group, bare=bare)), bare=bare) for group in groups]
        last = rows[0][-1]
        end = next((end for end in self._ends if isinstance(last, str) and last.endswith(end)), "")
        between = ""
        if end:  # an end token never reaches a back end, so the turn has to be able to end before it
            rows = [(*parts[:-1], str(parts[-1]).removesuffix(end)) for parts in rows]
            not_last = as_written(self._calls, header=False, avoid=self._ends)
            closer = row(self._walk(not_last, groups[0], bare=bare))[-1]
            between = str(closer).removeprefix(str(rows[0][-1]))
        bodies: dict[tuple[str, bool], list[Node]] = {}
        for group, (opener, *body) in zip(groups, rows, strict=True):
            bodies.setdefault((str(opener), _ends_output(calls, group[0], bare=bare)), []).append(tuple(body))
        return [Wrapper(key[0], either(options), between, optional(end), key[1]) for key, options in bodies.items()]

    def after_another(self) -> list[Wrapper]:
        """Those that can follow a wrapper. There are none where the first holds all the calls."""
        is_alone = not self._parallel or takes_many_calls(self._calls) or must_come_first(self._calls)
        return [] if is_alone else self.of(bare=False)

    def _from_opener(self, parts: tuple[Node, ...], *, bare: bool) -> tuple[Node, ...]:
        """The parts of a wrapper, of which the first is its opener. A name that is the marker is a part of that."""
        if self.are_labelled:
            parts = parts[1:]
        if self._name_is_marker or isinstance(parts[0], Data):
            head = [part.text if isinstance(part, Data) else part for part in parts[:2]]
            parts = row(*head, *parts[2:])
        if isinstance(parts[0], str):
            return parts
        if not bare:
            raise InvalidRequestError("cannot constrain tool calls: this format's calls begin with no marker", "tools")
        return ("", *parts)

    def _walk(self, expr: Expr, tools: list[CallConstraint], *, bare: bool) -> Node:
        """The constraint for a part of the wrapper, in which any of the tools may be called."""
        if isinstance(expr, Text):
            return expr.text
        if isinstance(expr, Call) and len(tools) > 1:
            return _any_call([row(self._walk(expr, [tool], bare=bare)) for tool in tools])
        if isinstance(expr, Hole) and len(tools) > 1:
            return either(_tool_part(expr, tool) for tool in tools)
        if isinstance(expr, Choice):
            return self._walk(_written_option(expr, tools[0], bare=bare), tools, bare=bare)
        if isinstance(expr, Repeat) and not _is_argument_loop(expr):
            return self._repeat(expr, tools, bare=bare)
        if isinstance(expr, Hole | Record | Repeat):
            return _tool_part(expr, tools[0])
        before, arguments = _split_at_implied_keys(expr.children)
        parts = [self._walk(item, tools, bare=bare) for item in before]
        return row(*parts, *(_tool_part(argument, tools[0]) for argument in arguments))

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
    if isinstance(first, str) and all(parts[0] == first for parts in rows):
        return row(first, either(parts[1:] for parts in rows))
    return row(either(rows))


def _tool_part(expr: Hole | Record | Repeat | Sequence, tool: CallConstraint) -> Node:
    with blaming_tool(tool.name):
        try:
            return tool.part(expr)
        except SCHEMA_FAULTS:
            if not tool.parameters.is_relaxed:
                raise
            return tool.with_any_arguments().part(expr)


def _written_option(choice: Choice, tool: CallConstraint, *, bare: bool) -> Expr:
    options = [item for item in choice.items if bare or not must_come_first(item)]
    return next((item for item in options if serves(item, tool.name, tool.fixed_keys)), options[0])


def _ends_output(expr: Expr, tool: CallConstraint, *, bare: bool) -> bool:
    """Whether the tool's call is written with `&end` as its last item."""
    if isinstance(expr, Choice):
        return _ends_output(_written_option(expr, tool, bare=bare), tool, bare=bare)
    return _ends_output(expr.children[-1], tool, bare=bare) if expr.children else may_be_output_end(expr)


def _split_at_implied_keys(items: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], list[Sequence]]:
    """The items before the first implied key, and each such key with what follows it."""
    edges = [index for index, item in enumerate(items) if isinstance(item, Implied) and item.name == "KEY"]
    edges.append(len(items))
    return items[: edges[0]], [Sequence(items[start:end]) for start, end in itertools.pairwise(edges)]
