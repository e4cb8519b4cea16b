"""All caches together stay within their budgets, whatever the families and deltas."""

import gc
import itertools
import json
import tracemalloc

import pytest
from toy_tokenizers import byte_level, detokenize, encode

from reasoning_parsers import Parser, limits
from reasoning_parsers.engine.budget import COMPILED, LEARNED

TOOLS = [{"name": "f", "parameters": {"properties": {"s": {"type": "string"}}}}]
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": json.dumps({"s": "VALUE"})}}


def kept_bytes(work):
    """What is still allocated after `work`, which starts with empty caches."""
    COMPILED.empty()
    LEARNED.empty()
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def turn(name):
    return Parser(name, tools=TOOLS).render({"content": "TEXT", "tool_calls": [CALL]})


def test_the_budgets_leave_room_for_the_grammars_within_50_mb():
    assert LEARNED.limit + COMPILED.limit == limits.LEARNED_BYTES + limits.COMPILED_BYTES <= 40_000_000


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder"])
@pytest.mark.parametrize("padding", ["", '"' * 60, "😀" * 60])
def test_ever_new_deltas_stay_within_the_budget(name, padding, monkeypatch):
    before, between, after = turn(name).replace("VALUE", "TEXT").split("TEXT")
    spelled = json.dumps(padding, ensure_ascii=False)[1:-1] if name == "hermes" else padding
    words = [f" w{n}{spelled} " for n in range(1500)]
    COMPILED.empty()
    monkeypatch.setattr(LEARNED, "limit", 100_000)
    parser = Parser(name, tools=TOOLS)
    list(Parser(name, tools=TOOLS).stream([before, "a", "b", between, "a", "b", after]))
    tracemalloc.start()
    # Each delta is a new object, so that the cache alone keeps it.
    list(parser.stream(piece.encode().decode() for piece in [before, *words, between, *words, after]))
    arguments = json.loads(parser.message.tool_calls[0].arguments)
    assert arguments == {"s": "".join(f" w{n}{padding} " for n in range(1500))}
    del parser, arguments
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < LEARNED.limit


@pytest.mark.sweep
def test_ever_new_machines_stay_within_the_budget(monkeypatch):
    texts = {name: turn(name) for name in ("hermes", "glm47")}
    tokenizer = byte_level(["<tool_call>", "</tool_call>"])
    monkeypatch.setattr(COMPILED, "limit", 600_000)
    spent = []

    def work():
        for name, interleaved in itertools.product(texts, (False, True)):
            parser = Parser(name, tokenizer, TOOLS, interleaved=interleaved)
            for text, ids in detokenize(tokenizer, encode(tokenizer, texts[name]), step=5):
                parser.parse_delta(text, ids)
            parser.finish()
            assert parser.message.tool_calls[0].complete
            spent.append(COMPILED.spent)

    assert kept_bytes(work) < COMPILED.spent + LEARNED.spent
    assert spent != sorted(spent)  # it was emptied
