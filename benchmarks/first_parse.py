"""Runs in a fresh interpreter: parses the turn on standard input with one contender, and prints what that has cost.

Nobody pays to load a tokenizer: vLLM, which insists on one, gets a stand-in.
"""

import json
import re
import sys
import time
from pathlib import Path

from peers import Product, Request, Sglang, Transformers, Vllm


class StandInTokenizer:
    def get_vocab(self):
        return {"<think>": 0, "</think>": 1, "<tool_call>": 2, "</tool_call>": 3}

    def encode(self, text, **_):
        return []


CALL = {"open": "<tool_call>", "close": "</tool_call>", "repeats": True, "content": "json"}
FIELDS = {
    "reasoning_content": {"open": "<think>", "close": "</think>"},
    "tool_calls": {**CALL, "transform": {"function": "{content}"}},
    "content": {},
}
CONTENDERS = {
    "vllm": lambda request: Vllm(StandInTokenizer(), request),
    "sglang": lambda request: Sglang(None, request),
    "transformers": lambda request: Transformers(None, request, {"start_anchor": "assistant\n", "fields": FIELDS}),
    "ours": lambda request: Product(None, request),
}


def essence(result):
    return [result.reasoning.strip(), result.content.strip(), [[c.name, json.loads(c.arguments)] for c in result.calls]]


def main():
    request, text, expected = json.load(sys.stdin)
    assert essence(CONTENDERS[sys.argv[1]](Request(**request)).parse(text, [])) == expected
    seconds = time.process_time()
    # getrusage would give the peak of the process that started this one.
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"seconds": seconds, "mb": peak_kb / 1024}))


if __name__ == "__main__":
    main()
