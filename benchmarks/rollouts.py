"""Times `parse_ids`, with its token spans, beside the tokenizer's own `decode` and the Qwen3 parser of `renderers`.

It needs `pip install ".[transformers]" renderers==0.1.12`, and exits with 1 where `parse_ids` costs over three times
`decode`. The turn has 4,000 tokens of SmolLM3: reasoning, an answer and two calls. Contenders take turns, and each
one's best run counts. Our runs include making the parser. `first` is our first run with a new tokenizer, which reads
its tokens and compiles the format.
"""

import json
import sys
import time

from renderers.qwen3 import Qwen3Renderer
from texts import code, prose
from transformers import AutoTokenizer
from workloads import PROMPT, TOOLS

from reasoning_parsers import Parser

TOKENS, ROUNDS, MOST_RATIO = 4000, 200, 3
CALLS = [("write_file", {"path": "a.py", "text": code(2000)}), ("plot", {"values": list(range(50))})]


def turn(tokenizer):
    """The ids of a turn whose reasoning is cut to make `TOKENS` in all."""
    calls = [f"<tool_call>\n{json.dumps({'name': name, 'arguments': given})}\n</tool_call>" for name, given in CALLS]
    rest = "\n".join([f"\n</think>\n\n{prose(400)}", *calls]) + "<|im_end|>"
    thought, rest = (tokenizer.encode(text, add_special_tokens=False) for text in (f"<think>\n{prose(8000)}", rest))
    return thought[: TOKENS - len(rest)] + rest


def milliseconds(run):
    start = time.process_time()
    run()
    return (time.process_time() - start) * 1e3


def main():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")
    ids = turn(tokenizer)
    tokenizer.add_special_tokens({"pad_token": "<|endoftext|>"})  # the renderer wants this token of Qwen's
    renderer = Qwen3Renderer(tokenizer)

    def ours(**options):
        return Parser("qwen3", tokenizer, tools=TOOLS, prompt=PROMPT, **options).parse_ids(ids)

    first = milliseconds(ours)
    message, theirs = ours(strict=True), renderer.parse_response(ids)
    assert message.token_spans[-1].end == TOKENS and not message.problems
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == CALLS
    assert [(call.name, call.arguments) for call in theirs.tool_calls] == CALLS

    runs = {
        "decode": lambda: tokenizer.decode(ids),
        "renderers": lambda: renderer.parse_response(ids),
        "parse_ids": ours,
        "parse_ids, strict": lambda: ours(strict=True),
    }
    rounds = [{name: milliseconds(run) for name, run in runs.items()} for _ in range(ROUNDS)]
    best = {name: min(times[name] for times in rounds) for name in runs}
    for name, cost in (best | {"parse_ids, first": first}).items():
        print(f"{name:20}{cost:8.2f} ms{cost / best['decode']:8.2f} times decode")
    return best["parse_ids"] > MOST_RATIO * best["decode"]


if __name__ == "__main__":
    sys.exit(main())
