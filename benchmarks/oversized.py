"""What an oversized constraint costs a StructuredOutputManager, in a process that may grow by 2 GB at most.

Each figure is the CPU time, of all threads, from the request until it is refused or has its first mask. It needs Linux.
"""

import argparse
import json
import resource
import time
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from reasoning_parsers import InvalidRequestError
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

HEADROOM = 2 * 1024**3
LIST = {"type": "array", "items": {"type": "integer"}}
CONSTRAINTS: dict[str, dict[str, Any]] = {
    "`maxItems` of 2,147,483,647": {"json": LIST | {"maxItems": 2147483647}},
    "`maxItems` of 1,000,000": {"json": LIST | {"maxItems": 1_000_000}},
    "`maxItems` of 50,000": {"json": LIST | {"maxItems": 50_000}},
    "`minItems` of 2,147,483,647": {"json": LIST | {"minItems": 2147483647}},
    "50 lists of 30,000 items": {"json": {"anyOf": [LIST | {"maxItems": 30_000 + n} for n in range(50)]}},
    "`maxLength` of 2,147,483,647": {"json": {"type": "string", "maxLength": 2147483647}},
    "`maxLength` of 1,000,000": {"json": {"type": "string", "maxLength": 1_000_000}},
    "`^[a-z]{1,10000}$`": {"json": {"type": "string", "pattern": "^[a-z]{1,10000}$"}},
    "`((a{100}){100}){100}`": {"regex": "((a{100}){100}){100}"},
    "`%json` with 2,147,483,647 items": {"grammar": "start: %json " + json.dumps(LIST | {"maxItems": 2147483647})},
}


def cap_memory() -> None:
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + HEADROOM, size + HEADROOM))


def cost(manager: StructuredOutputManager, fields: dict[str, Any]) -> str:
    began, outcome = time.process_time(), "compiled"
    try:
        request = Request("a", [], StructuredOutputsParams(**fields))
        manager.grammar_init(request)
        request.wait()
        manager.grammar_bitmask({"a": request}, ["a"])
    except InvalidRequestError:
        outcome = "refused"
    return f"{outcome} in {time.process_time() - began:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--backends", nargs="+", default=["guidance", "xgrammar", "outlines"])
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    managers = [StructuredOutputManager(tokenizer, backend, compile_timeout=None) for backend in args.backends]
    for manager in managers:
        cost(manager, {"choice": ["yes", "no"]})  # the first request also pays for the vocabulary
    cap_memory()
    print(f"| constraint | {' | '.join(args.backends)} |\n|{' --- |' * (len(managers) + 1)}")
    for name, fields in CONSTRAINTS.items():
        print(f"| {name} | {' | '.join(cost(manager, fields) for manager in managers)} |", flush=True)


if __name__ == "__main__":
    main()
