r"""Reads and runs a corpus: outputs in one grammar's format, each with the message that it must give.

    === A title
    prompt: "options are JSON, and optional\n"
    ---
    The output, verbatim, less its last line break.
    ---
    reasoning: "what is not stated must be empty"
    call: f {"the arguments": "as a JSON object"}
    id: "that of the call above"
    incomplete: g "{\"the argument text so far"
    problems: ["truncated_call"]

Both rules around an output have the same number of dashes. Outside an output, a line that begins with # is a comment.
A tool's name that holds a space stands in double quotes.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..engine import problems
from ..errors import GrammarError, InvalidRequestError, UnknownParserError
from ..grammar.files import Grammar
from ..grammar.pairs import has_calls, has_reasoning
from ..message import Delta, Message
from ..parser import Parser
from ..selection import select

SUFFIX = ".corpus"
# `kwargs` are chat_template_kwargs. `tools` is a request's list, or {tool: {parameter: type or schema}}.
# A parser's name replaces that half of the grammar, and null removes it.
_OPTIONS: dict[str, Any] = {"reasoning_parser": str | None, "tool_parser": str | None, "prompt": str, "kwargs": dict}
_OPTIONS |= {"tools": list | dict, "tool_choice": str | dict, "whitespace": str, "interleaved": bool}
_EXPECTED = {"reasoning": str, "content": str, "call": dict, "incomplete": str, "id": str, "problems": list}
# These say only why text stayed text, and are younger than the format. A case with no `problems` line allows them.
_REMARKS = {problems.DRAFT.code, problems.UNPARSED_MARKUP.code}
_ENTRY = re.compile(r'(?:(call|incomplete):\s*([^\s{"]+|"[^"]+"(?=\s*[{"]))|(\w+):)(.*)')


class CorpusError(ValueError):
    """A corpus that cannot be read."""


@dataclass
class Case:
    """One output of a corpus, with the options of its request and what it must parse to."""

    title: str
    line: int
    output: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    expected: dict[str, Any] = field(default_factory=lambda: {"reasoning": "", "content": "", "problems": []})
    calls: list[tuple[str, str, bool]] = field(default_factory=list)  # name, arguments, complete
    ids: dict[int, str] = field(default_factory=dict)
    states_problems: bool = False


def read_corpus(path: str | os.PathLike[str]) -> list[Case]:
    """The cases of a file. A `CorpusError` gives the line at fault."""
    try:
        lines = enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1)
    except (OSError, UnicodeDecodeError) as error:
        raise CorpusError(f"{path}: cannot read the corpus: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    cases: list[Case] = []
    keys = _EXPECTED
    for number, line in ((number, line.strip()) for number, line in lines):
        try:
            if line.startswith("===") and keys is _EXPECTED:
                cases.append(Case(line.strip("= "), number))
                keys = _OPTIONS
            elif re.fullmatch("---+", line) and keys is _OPTIONS:
                cases[-1].output, keys = _read_output(lines, line), _EXPECTED
            elif line and not line.startswith("#"):
                _read_entry(cases, line, keys)
        except (ValueError, RecursionError) as error:
            raise CorpusError(f"{path}:{number}: {error}") from None
    if not cases or keys is _OPTIONS:
        raise CorpusError(f"{path}:{cases[-1].line if cases else 1}: write `=== title`, then an output between `---`")
    return cases


def _read_output(lines: Iterator[tuple[int, str]], rule: str) -> str:
    output: list[str] = []
    for _, line in lines:
        if line.rstrip() == rule:
            return "\n".join(output)
        output.append(line)
    raise ValueError(f"this output does not end: close it with a line `{rule}`")


def _read_entry(cases: list[Case], line: str, keys: dict[str, Any]) -> None:
    entry = _ENTRY.fullmatch(line)
    if not cases:
        raise ValueError("a case begins with `=== title`")
    if not entry or (entry[1] or entry[3]) not in keys:
        otherwise = "`---` to begin the output" if keys is _OPTIONS else "`=== title` to begin a case"
        raise ValueError(f"write `key: value` with one of {', '.join(keys)}, or {otherwise}")
    case, key, name = cases[-1], entry[1] or entry[3], entry[2]
    try:
        value = json.loads(entry[4])
    except json.JSONDecodeError as error:
        raise ValueError(f"`{key}` takes JSON, with text in double quotes: {error.msg}") from None
    if not isinstance(value, keys[key]):
        raise ValueError(f"`{key}` takes a value of the type {getattr(keys[key], '__name__', keys[key])}")
    if key in ("call", "incomplete"):
        if not name:
            raise ValueError(f"`{key}` takes a tool's name, then its arguments")
        name = name.strip('"')
        case.calls.append((name, json.dumps(value, ensure_ascii=False) if key == "call" else value, key == "call"))
    elif key == "id":
        if not case.calls:
            raise ValueError("`id` must follow a call")
        case.ids[len(case.calls) - 1] = value
    else:
        (case.options if keys is _OPTIONS else case.expected)[key] = value
        case.states_problems = case.states_problems or key == "problems"


def parser_for(case: Case, grammar: Grammar) -> Parser:
    """A fresh parser for the case, with each half that the grammar has and the case does not replace."""
    options = dict(case.options)
    reasoning = options.pop("reasoning_parser", grammar if has_reasoning(grammar) else None)
    tool = options.pop("tool_parser", grammar if has_calls(grammar) else None)
    if isinstance(options.get("tools"), dict):
        options["tools"] = [_tool(name, parameters) for name, parameters in options["tools"].items()]
    return Parser(select(reasoning, tool), chat_template_kwargs=options.pop("kwargs", None), **options)


def _tool(name: str, parameters: Any) -> dict[str, Any]:
    if not isinstance(parameters, dict):
        raise InvalidRequestError(f"the parameters of {name!r} must be an object", "tools")
    properties = {key: {"type": schema} if isinstance(schema, str) else schema for key, schema in parameters.items()}
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def faults(case: Case, grammar: Grammar) -> Iterator[str]:
    """How the result differs from the expectation: whole or, if that is right, in the first chunking that does."""
    try:
        found = list(_differences(case, parser_for(case, grammar).parse(case.output)))
    except (GrammarError, InvalidRequestError, UnknownParserError) as error:
        found = [str(error)]
    for size in (1, 2, 3, 7):
        if not found:
            parser = parser_for(case, grammar)
            deltas = list(parser.stream(case.output[n : n + size] for n in range(0, len(case.output), size)))
            found = [f"in pieces of {size}, {fault}" for fault in _differences(case, parser.message, deltas)]
    yield from found


def _differences(case: Case, message: Message, deltas: list[Delta] | None = None) -> Iterator[str]:
    got: dict[str, Any] = {"reasoning": message.reasoning, "content": message.content}
    codes = {problem.code for problem in message.problems}
    got["problems"] = sorted(codes if case.states_problems else codes - _REMARKS)
    texts = [call.arguments for call in message.tool_calls]
    if deltas is not None:
        got |= {key: "".join(getattr(delta, key) for delta in deltas) for key in ("reasoning", "content")}
        pieces = [piece for delta in deltas for piece in delta.tool_calls]
        texts = ["".join(piece.arguments for piece in pieces if piece.index == n) for n in range(len(texts))]
    got["calls"] = [
        (call.name, json.dumps(json.loads(text), ensure_ascii=False) if call.complete else text, call.complete)
        for call, text in zip(message.tool_calls, texts, strict=True)
    ]
    got["ids"] = {n: call.id for n, call in enumerate(message.tool_calls) if n in case.ids}
    stated = sorted(set(map(str, case.expected["problems"])))
    for key, expected in (case.expected | {"problems": stated, "calls": case.calls, "ids": case.ids}).items():
        if got[key] != expected:
            yield f"{key}: expected {expected!r}, got {got[key]!r}"
