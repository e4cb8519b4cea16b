"""A short turn in every family, in deltas of four characters: one that misses the fast paths stands out.

The turn has 2 KB of reasoning, 1 KB of content and a call with a 2 KB string, as far as the family holds them.
"""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

from speed import TOOLS, code, prose

from reasoning_parsers import Grammar, InvalidRequestError, Parser

SLOW = 3  # times the median
ARGUMENTS = json.dumps({"path": "a.py", "text": code(2000)})
CALLS = [{"id": "a", "type": "function", "function": {"name": "write_file", "arguments": ARGUMENTS}}]


def turn(grammar):
    message = {}
    for key, value in {"tool_calls": CALLS, "reasoning": prose(450), "content": prose(230)}.items():
        with contextlib.suppress(InvalidRequestError):
            Parser(grammar, tools=TOOLS).render({**message, key: value})
            message[key] = value
    return Parser(grammar, tools=TOOLS).render(message or {"content": Parser(grammar).parse(prose(230)).content})


def microseconds_a_delta(grammar):
    text = turn(grammar)
    deltas = [text[n : n + 4] for n in range(0, len(text), 4)]
    times = []
    for _ in range(9):
        start = time.process_time()
        for _ in Parser(grammar, tools=TOOLS).stream(deltas):
            pass
        times.append(time.process_time() - start)
    return min(times) / len(deltas) * 1e6


def main():
    grammars = map(Grammar.load, sorted((Path(__file__).parent.parent / "grammars").glob("*.grammar")))
    costs = {g.name: microseconds_a_delta(g) for g in grammars if g.reasoning_names or g.tool_names}
    median = statistics.median(costs.values())
    for family, cost in costs.items():
        print(f"{family:26}{cost:6.2f} us a delta{'  SLOW' * (cost > SLOW * median)}")
    print(f"median {median:.2f}, slowest {max(costs.values()):.2f} ({max(costs, key=costs.get)})")
    return max(costs.values()) > SLOW * median


if __name__ == "__main__":
    sys.exit(main())
