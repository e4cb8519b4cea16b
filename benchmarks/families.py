"""A short turn in every family, in deltas of four characters: one that misses the fast paths stands out.

The turn has 2 KB of reasoning, 1 KB of content and a call with a 2 KB string, as far as the family holds them. It is
streamed five times, so this is the cost with warm caches.
"""

import contextlib
import json
import statistics
import sys
import time
from pathlib import Path

from texts import code, prose
from workloads import TOOLS

from reasoning_parsers import Grammar, InvalidRequestError, Parser

SLOW = 3  # times the median
REASONING, CONTENT = prose(450), prose(230)
ARGUMENTS = json.dumps({"path": "a.py", "text": code(2000)})
CALLS = [{"id": "a", "type": "function", "function": {"name": "write_file", "arguments": ARGUMENTS}}]


def turn(grammar):
    message = {}
    for key, value in {"tool_calls": CALLS, "reasoning": REASONING, "content": CONTENT}.items():
        with contextlib.suppress(InvalidRequestError):
            Parser(grammar, tools=TOOLS).render({**message, key: value})
            message[key] = value
    return Parser(grammar, tools=TOOLS).render(message or {"content": Parser(grammar).parse(CONTENT).content})


def microseconds_a_delta(grammar):
    text = turn(grammar)
    deltas = [text[n : n + 4] for n in range(0, len(text), 4)]
    times = []
    for _ in range(5):
        start = time.process_time()
        for _ in Parser(grammar, tools=TOOLS).stream(deltas):
            pass
        times.append(time.process_time() - start)
    return statistics.median(times) / len(deltas) * 1e6


def grammars():
    files = sorted((Path(__file__).parent.parent / "grammars").glob("*.grammar"))
    return [grammar for grammar in map(Grammar.load, files) if grammar.reasoning_names or grammar.tool_names]


def main():
    costs = {grammar.name: microseconds_a_delta(grammar) for grammar in grammars()}
    median = statistics.median(costs.values())
    for family, cost in costs.items():
        print(f"{family:26}{cost:6.2f} us a delta{'  SLOW' * (cost > SLOW * median)}")
    slowest = max(costs, key=costs.get)
    print(f"A delta costs {median:.2f} µs in the median family, and {costs[slowest]:.2f} in the slowest, `{slowest}`.")
    return max(costs.values()) > SLOW * median


if __name__ == "__main__":
    sys.exit(main())
