"""The bytes that a live stream costs, and whether memory stays flat over requests with ever new tools and kwargs."""

import gc
import resource
import sys
import tracemalloc

from speed import AGENT_TOOLS, PROMPT, TOOLS, prose

from reasoning_parsers import ParserManager

REQUESTS = 100_000
MOST_GROWTH_KB = 2048
make = ParserManager.get_parser("qwen3", "qwen3_coder")


def bytes_a_stream(tools, words, count=500):
    def start():
        parser = make(tools=tools, prompt=PROMPT)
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


def main():
    warm = peak_kb_after(range(REQUESTS // 5))  # until the bounded caches have filled
    growth = peak_kb_after(range(REQUESTS // 5, REQUESTS + REQUESTS // 5)) - warm
    print(f"peak memory: {warm} KB, and {growth} KB more after {REQUESTS} further requests")
    words = prose(1200).split()[:1000]
    short, long = bytes_a_stream(TOOLS, words[:1]), bytes_a_stream(TOOLS, words)
    print(f"a live stream: {short} bytes with 2 tools, {bytes_a_stream(AGENT_TOOLS, words[:1])} with 20")
    print(f"each further token: {(long - short) / len(words):.0f} bytes")
    return growth > MOST_GROWTH_KB


if __name__ == "__main__":
    sys.exit(main())
