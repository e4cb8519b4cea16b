"""What full caches and a live stream cost, and whether memory stays flat over requests with ever new tools."""

import gc
import resource
import sys
import tracemalloc

from families import grammars, turn
from texts import prose
from workloads import PROMPT, TOOLS

from reasoning_parsers import Parser, ParserManager

REQUESTS = 20_000
MOST_CACHED_MB = 50
MOST_GROWTH_KB = 2048
make = ParserManager.get_parser("qwen3", "qwen3_coder")


def bytes_a_stream(words, count=100):
    def start():
        parser = make(tools=TOOLS, prompt=PROMPT)
        parser.parse_delta("<think>")
        for word in words:
            parser.parse_delta(" " + word)
        return parser

    start()
    tracemalloc.start()
    streams = [start() for _ in range(count)]
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size // len(streams)


def peak_kb_after(numbers):
    for n in numbers:
        tools = [{"name": f"f{n}", "parameters": {"properties": {f"v{n}": {"type": "integer"}}}}]
        parser = make(tools=tools, chat_template_kwargs={f"k{n}": n}, prompt=f"p{n}{PROMPT}")
        pieces = ["<think>", f"w{n}", "</think>", "<tool_call>", f"<function=f{n}", f"><parameter=v{n}", f">{n}"]
        list(parser.stream([*pieces, "</parameter></function>"]))
        assert parser.message.tool_calls[0].complete
    gc.collect()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def fill_caches():
    """Every family streams a turn, and then 3,000 deltas that are all new."""
    for grammar in grammars():
        text = turn(grammar)
        list(Parser(grammar, tools=TOOLS).stream(text[n : n + 4] for n in range(0, len(text), 4)))
        list(Parser(grammar, tools=TOOLS).stream(f" word{n}" for n in range(3000)))


def main():
    start = peak_kb_after([0])
    warm = peak_kb_after(range(REQUESTS))  # until the bounded caches have filled
    growth = peak_kb_after(range(REQUESTS, 2 * REQUESTS)) - warm
    fill_caches()
    cached_mb = (peak_kb_after([]) - start) * 1024 / 1e6
    words = prose(1500).split()[:1000]
    short, long = bytes_a_stream(words[:1]), bytes_a_stream(words)
    print(
        f"With every family loaded and the caches full, the process has grown by {cached_mb:.0f} MB.",
        f"{REQUESTS:,} requests with ever new tools add {growth} KB to a warm one.",
        f"A live stream takes {short / 1000:.1f} KB, and {(long - short) / len(words):.0f} bytes for each token.",
    )
    return growth > MOST_GROWTH_KB or cached_mb > MOST_CACHED_MB


if __name__ == "__main__":
    sys.exit(main())
