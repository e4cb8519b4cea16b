"""Runs conformance cases through the public API, whole and under several chunkings.

`pytest` runs every file in cases/. As a script, this runs the files that it is given, and prints one line a failure.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from reasoning_parsers import ParserManager

Case = dict[str, Any]
CASES = Path(__file__).parent / "cases"
OPTIONS = ("prompt", "tools", "tool_choice", "chat_template_kwargs", "whitespace", "interleaved")


def read_cases(path: Path) -> list[Case]:
    # As bytes, since `str.splitlines` also splits at characters that a JSON string may hold.
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def load_cases(stem: str = "*") -> list[Case]:
    """The cases of one file in cases/, or of all. Those of one format come together, so that it is compiled once."""
    cases = [case for path in sorted(CASES.glob(f"{stem}.jsonl")) for case in read_cases(path)]
    if not cases:
        raise FileNotFoundError(f"no cases in {CASES / stem}.jsonl")
    return sorted(cases, key=lambda case: (case["tool_parser"] or "", case["reasoning_parser"] or ""))


def new_parser(case: Case) -> Any:
    make = ParserManager.get_parser(
        reasoning_parser_name=case["reasoning_parser"], tool_parser_name=case["tool_parser"]
    )
    return make(**{key: case[key] for key in OPTIONS if case.get(key) is not None})


def chunkings(text: str) -> Iterator[tuple[str, list[str]]]:
    yield "one delta", [text]
    for size in (1, 2, 7):
        yield f"deltas of {size}", [text[i : i + size] for i in range(0, len(text), size)]
    rng = random.Random(text)
    for _ in range(3):
        cuts = sorted(rng.choices(range(len(text) + 1), k=1 + len(text) // 12))
        yield f"cuts at {cuts}", [text[a:b] for a, b in pairwise([0, *cuts, len(text)])]


def typed(value: Any) -> Any:
    """A JSON value in which True differs from 1, while 2 equals 2.0."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    return (isinstance(value, bool), value)


def strict_object(text: str) -> dict[str, Any] | None:
    """The arguments as a client would run them, or None where they are no JSON object."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        value = json.loads(text, parse_constant=refuse)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def call_faults(call: Any, want: dict[str, Any]) -> Iterator[str]:
    if (call.name, call.complete) != (want["name"], want.get("complete", True)):
        yield f"call {call.name!r} complete={call.complete}, expected {want}"
    if not call.id or call.id != want.get("id", call.id):
        yield f"id {call.id!r}, expected {want.get('id', 'a fresh one')}"
    arguments = strict_object(call.arguments)
    if call.complete and arguments is None:
        yield f"a complete call's arguments are no JSON object: {call.arguments!r}"
    elif "arguments" in want and typed(arguments) != typed(want["arguments"]):
        yield f"arguments {call.arguments!r}, expected {want['arguments']}"


def text_faults(case: Case, message: Any) -> Iterator[str]:
    for field in ("reasoning", "content"):
        got, want = getattr(message, field) or "", case["expect"].get(field) or ""
        if (got != want) if case.get("exact") else (got.strip() != want.strip()):
            yield f"{field} {got!r}, expected {want!r}"


def message_faults(case: Case, message: Any) -> Iterator[str]:
    expect = case["expect"]
    yield from text_faults(case, message)
    calls = expect.get("tool_calls") or []
    if len(message.tool_calls) != len(calls):
        yield f"{len(message.tool_calls)} calls, expected {len(calls)}"
    for call, want_call in zip(message.tool_calls, calls, strict=False):
        yield from call_faults(call, want_call)
    codes = {problem.code for problem in message.problems}
    if "problems" in expect:
        wanted = set(expect["problems"])
        if not wanted <= codes or (codes and not wanted):
            yield f"problems {sorted(codes)}, expected {sorted(wanted)}"
    starts = [*(span.start for span in message.spans), len(case["output"])]
    if starts != [0, *(span.end for span in message.spans)]:
        yield "the spans do not tile the output"


def are_meant(case: Case, calls: list[Any]) -> bool:
    """Whether each of these calls is one that the case expects."""
    meant = [(c["name"], typed(c["arguments"])) for c in case["expect"].get("tool_calls") or [] if "arguments" in c]
    got = [(call.name, typed(strict_object(call.arguments))) for call in calls]
    return all(got.count(call) <= meant.count(call) for call in got)


def is_safely_flagged(case: Case, message: Any) -> bool:
    return bool(message.problems) and are_meant(case, [call for call in message.tool_calls if call.complete])


def summary(message: Any) -> tuple[Any, ...]:
    calls = [(call.name, call.arguments, call.complete) for call in message.tool_calls]
    return message.reasoning, message.content, calls, [p.code for p in message.problems]


def stream_faults(case: Case, whole: Any, chunks: list[str]) -> Iterator[str]:
    parser = new_parser(case)
    deltas = [*(parser.parse_delta(chunk) for chunk in chunks), parser.finish()]
    calls: list[list[str]] = []
    for part in (part for delta in deltas for part in delta.tool_calls):
        if part.index == len(calls) and part.id and part.name:
            calls.append([part.id, part.name, part.arguments])
        elif part.index == len(calls) - 1 and not part.id and not part.name:
            calls[-1][2] += part.arguments
        else:
            yield f"call delta out of order, or id and name not in the first alone: {part!r}"
    message = parser.message
    joined = "".join(d.reasoning for d in deltas), "".join(d.content for d in deltas), calls
    held = [[call.id, call.name, call.arguments] for call in message.tool_calls]
    if joined != (message.reasoning, message.content, held):
        yield f"the deltas give {joined}, parser.message {summary(message)}"
    if summary(message) != summary(whole):
        yield f"streamed {summary(message)}, whole {summary(whole)}"


def faults(case: Case) -> Iterator[str]:
    whole = new_parser(case).parse(case["output"])
    if not (case.get("or_flagged") and is_safely_flagged(case, whole)):
        yield from message_faults(case, whole)
    for label, chunks in chunkings(case["output"]):
        for fault in stream_faults(case, whole, chunks):
            yield f"{label}: {fault}"


def first_fault(case: Case) -> str | None:
    try:
        return next(faults(case), None)
    except Exception as error:  # one case must not hide the others
        return f"{type(error).__name__}: {error}"


def main() -> int:
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("files", nargs="*", type=Path, help="default: cases/*.jsonl")
    cli.add_argument("-k", default="", help="a regular expression for the ids to run")
    cli.add_argument("--names", help="only cases whose parsers are all in this comma list")
    args = cli.parse_args()
    cases = [case for path in args.files for case in read_cases(path)] if args.files else load_cases()
    cases = [case for case in cases if re.search(args.k, case["id"])]
    if args.names:
        names = {None, *args.names.split(",")}
        cases = [c for c in cases if {c["reasoning_parser"], c["tool_parser"]} <= names]
    failed = {case["id"]: fault for case in cases if (fault := first_fault(case))}
    for case_id, fault in failed.items():
        print(f"FAIL {case_id}: {fault[:400]}")
    print(f"conformance: {len(cases) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
