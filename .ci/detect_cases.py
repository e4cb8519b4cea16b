"""Detects the parser names of each case's chat template, from its text alone, and runs the case with those names."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from reasoning_parsers import Detection, ParserManager, detect

OPTIONS = ("prompt", "tools", "tool_choice", "chat_template_kwargs", "whitespace", "interleaved")
SHARE = 0.95


def typed(value: Any) -> Any:
    """A JSON value in which True differs from 1, while 2 equals 2.0."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)


def passes(case: dict[str, Any], found: Detection) -> bool:
    make = ParserManager.get_parser(found.reasoning_parser, found.tool_parser)
    message = make(**{key: case[key] for key in OPTIONS if case.get(key) is not None}).parse(case["output"])
    expect, tidy = case["expect"], str if case.get("exact") else str.strip
    calls, codes = expect.get("tool_calls") or [], {problem.code for problem in message.problems}
    return (
        all(tidy(getattr(message, field)) == tidy(expect.get(field) or "") for field in ("reasoning", "content"))
        and len(message.tool_calls) == len(calls)
        and all(
            (call.name, call.complete, call.id) == (want["name"], want.get("complete", True), want.get("id", call.id))
            and (not call.complete or typed(json.loads(call.arguments)) == typed(want["arguments"]))
            for call, want in zip(message.tool_calls, calls, strict=True)
        )
        and ("problems" not in expect or (codes >= set(expect["problems"]) if expect["problems"] else not codes))
    )


def main() -> int:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("cases", type=Path, help="JSON Lines; a case's `template` is a file name")
    command.add_argument("folders", type=Path, nargs="+", help="searched for templates, at any depth")
    arguments = command.parse_args()
    cases = [json.loads(line) for line in arguments.cases.read_text("utf-8-sig").split("\n") if line.strip()]
    files: dict[str, Path] = {}
    for folder in arguments.folders:
        if not (found_files := {path.name: path for path in folder.rglob("*.jinja")}):
            command.error(f"{folder} holds no template")
        files |= found_files
    names = sorted(files.keys() & {case["template"] for case in cases})
    passed = total = 0
    for name in names:
        found = detect(files[name].read_text("utf-8-sig"))
        results = {case["id"]: passes(case, found) for case in cases if case["template"] == name}
        passed, total = passed + sum(results.values()), total + len(results)
        print(f"{sum(results.values()):2} of {len(results):2}  {name}: {found.reasoning_parser}, {found.tool_parser}")
        if failed := [case_id for case_id, ok in results.items() if not ok]:
            print(*found.reasons, *(f"FAIL {case_id}" for case_id in failed), sep="\n")
    print(f"{passed} of {total} cases pass ({passed / max(total, 1):.1%}), from {len(names)} templates")
    return 0 if total and passed >= SHARE * total else 1


if __name__ == "__main__":
    sys.exit(main())
