"""The cost of StructuredOutputManager over the bare back end: one mask and one accepted token for each request.

The bare loop drives the library's own matchers, compiled from the same grammar, into one reused array. It is run
serially and, where the library has one, with its batch call; the faster counts. The reasoner is qwen3, and the same
tokens serve as its reasoning. Each figure is CPU time, of all threads, and the best of the rounds.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from transformers import AutoTokenizer

from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams
from reasoning_parsers.structured_output.backend import THREADS

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "people": {"type": "integer"}, "summary": {"type": "string"}},
    "required": ["city", "people", "summary"],
    "additionalProperties": False,
}
ANSWER = json.dumps({"city": "Lisbon", "people": 545923, "summary": "A hilly port on the Tagus, known for its trams."})


def start(manager: StructuredOutputManager, count: int, prompt: list[int] | None = None) -> dict[str, Request]:
    """Requests whose `prompt` opens reasoning, or without one, requests that are past it."""
    params = StructuredOutputsParams(json=SCHEMA)
    requests = {str(index): Request(str(index), prompt or [], params, not prompt) for index in range(count)}
    for request in requests.values():
        manager.grammar_init(request)
    manager.grammar_bitmask(requests, list(requests))
    return requests


def managed_step(manager: StructuredOutputManager, requests: dict[str, Request]) -> Callable[[int], None]:
    keys = list(requests)

    def step(token: int) -> None:
        manager.grammar_bitmask(requests, keys)
        for request in requests.values():
            assert manager.accept_tokens(request, [token])

    return step


def bare_step(backend: str, requests: dict[str, Any], width: int, *, batched: bool) -> Callable[[int], None]:
    matchers = [request.matcher.inner for request in requests.values()]
    masks = np.empty((len(matchers), width), np.int32)
    jobs = [(matcher, row) for row, matcher in enumerate(matchers)]
    if backend == "guidance":
        import llguidance.numpy

        executor = llguidance.LLExecutor(THREADS)

        def step(token: int) -> None:
            if batched:
                llguidance.numpy.fill_next_token_bitmask_par(executor, jobs, masks)
            else:
                address = masks.ctypes.data
                for matcher, row in jobs:
                    matcher.unsafe_compute_mask_ptr(address + row * width * 4, width * 4)
            for matcher in matchers:
                assert matcher.consume_token(token)

    elif backend == "xgrammar":
        import xgrammar

        batch = xgrammar.BatchGrammarMatcher(THREADS)

        def step(token: int) -> None:
            if batched:
                batch.batch_fill_next_token_bitmask(matchers, masks)
            else:
                for matcher, row in jobs:
                    matcher.fill_next_token_bitmask(masks, row)
            for matcher in matchers:
                assert matcher.accept_token(token)

    else:

        def step(token: int) -> None:
            address = masks.ctypes.data  # Read here, so that the closure keeps the array alive.
            for matcher, row in jobs:
                matcher.write_mask_into(address + row * width * 4, width, 4)
            for matcher in matchers:
                matcher.advance(token, return_tokens=False)

    return step


def measure(
    manager: StructuredOutputManager, backend: str, tokens: list[int], opener: list[int], count: int
) -> dict[str, list[float]]:
    """CPU seconds for each token. The loops take turns, so that a busy machine slows them alike."""
    width = manager.grammar_bitmask({}, []).shape[1]
    thinking = start(manager, count, opener)
    steps = {
        "serial": bare_step(backend, start(manager, count), width, batched=False),
        "batched": bare_step(backend, start(manager, count), width, batched=True),
        "manager": managed_step(manager, start(manager, count)),
        "reasoning": managed_step(manager, thinking),
    }
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for token in tokens:
        for name, step in steps.items():
            began = time.process_time()
            step(token)
            seconds[name].append(time.process_time() - began)
    assert not any(request.reasoning_ended for request in thinking.values())
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--backends", nargs="+", default=["guidance", "xgrammar", "outlines"])
    parser.add_argument("--requests", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    tokens, opener = (tokenizer.encode(text, add_special_tokens=False) for text in (ANSWER, "<think>"))
    print("| back end | bare, µs | manager, µs | ratio | while reasoning, µs |\n| --- | --- | --- | --- | --- |")
    for backend in args.backends:
        manager = StructuredOutputManager(tokenizer, backend, "qwen3")
        rounds = [measure(manager, backend, tokens, opener, args.requests) for _ in range(args.rounds)]
        cost = {name: np.min([run[name] for run in rounds], 0).mean() / args.requests * 1e6 for name in rounds[0]}
        bare, managed = min(cost["serial"], cost["batched"]), cost["manager"]
        print(
            f"| {backend} | {bare:.1f} | {managed:.1f} | {managed / bare:.2f} | {cost['reasoning']:.1f} |", flush=True
        )
        manager.clear_backend()


if __name__ == "__main__":
    main()
