"""Renders the expected message of each case in a JSON Lines file, and checks that it parses back.

With --diff, also shows each text that differs from the case's own output by more than whitespace.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from reasoning_parsers import InvalidRequestError, ParserManager

OPTIONS = ("prompt", "tools", "tool_choice", "chat_template_kwargs", "whitespace", "interleaved")


def round_trip(case: dict[str, Any]) -> tuple[str, str | None]:
    """The rendered text, and what is wrong with it."""
    make = ParserManager.get_parser(case["reasoning_parser"], case["tool_parser"])
    parser = make(**{key: case[key] for key in OPTIONS if case.get(key) is not None})
    expect = case["expect"]
    try:
        text = parser.render(expect)
    except InvalidRequestError as error:
        return "", str(error)
    read = parser.parse(text)
    calls = [[call.name, json.loads(call.arguments)] for call in read.tool_calls if call.complete]
    expected_calls = [[call["name"], call["arguments"]] for call in expect.get("tool_calls") or []]
    # As JSON text, since Python takes True for 1.
    got = json.dumps([read.reasoning, read.content, calls])
    wanted = json.dumps([expect.get("reasoning") or "", expect.get("content") or "", expected_calls])
    return text, None if got == wanted else f"{text!r} reads back as {got}, not as {wanted}"


def main() -> int:
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("cases", type=Path)
    command.add_argument("--diff", action="store_true")
    arguments = command.parse_args()
    cases = [json.loads(line) for line in arguments.cases.read_text("utf-8-sig").split("\n") if line.strip()]
    passed = alike = 0
    for case in cases:
        text, fault = round_trip(case)
        # The case's output may go on with an end-of-turn token, which is not rendered.
        same = not fault and "".join(case["output"].split()).startswith("".join(text.split()))
        passed, alike = passed + (not fault), alike + same
        if fault:
            print(f"FAIL {case['id']}: {fault}")
        elif arguments.diff and not same:
            print(f"DIFF {case['id']}\n  ours   {text!r}\n  theirs {case['output']!r}")
    print(f"{passed} of {len(cases)} messages read back; {alike} texts begin the case's output, whitespace aside")
    return 0 if cases and passed == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
