"""Real output of HuggingFaceTB/SmolLM3-3B, with the ids that it sampled. The expectations are model-labelled."""

import json

import pytest
from conformance.runner import load_cases
from toy_tokenizers import detokenize, streamed
from transformers import AutoTokenizer

from reasoning_parsers import ParserManager

CASES = load_cases("smollm3")


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")


@pytest.mark.parametrize("bare", [False, True], ids=["transformers", "tokenizers"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_real_output_with_its_ids(tokenizer, case, bare):
    backend, want = tokenizer.backend_tokenizer, case["expect"]
    make = ParserManager.get_parser(case["reasoning_parser"], case["tool_parser"])
    prompt = tokenizer.encode(case["prompt"], add_special_tokens=False)
    for step in range(1, 9):
        for skip_special, lag in [(False, 0), (True, 0), (False, 5), (True, 11)]:
            parser = make(backend if bare else tokenizer, case.get("tools"), prompt=prompt)
            message = streamed(parser, detokenize(backend, case["token_ids"], step, skip_special, lag))
            assert message.reasoning.strip() == (want["reasoning"] or "").strip()
            assert message.content.strip() == (want["content"] or "").strip()
            calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
            assert calls == [(call["name"], call["arguments"]) for call in want["tool_calls"]]
            assert message.spans[-1].end == len(case["output"])
