"""Real output of HuggingFaceTB/SmolLM3-3B, with the ids that it sampled. The expectations are model-labelled."""

import json

import pytest
import torch
from conformance.runner import load_cases, message_faults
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


@pytest.mark.parametrize("padding", ["<|im_end|>", "<|finetune_right_pad_id|>"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_real_output_from_its_padded_ids_alone(tokenizer, case, padding):
    make = ParserManager.get_parser(case["reasoning_parser"], case["tool_parser"])
    parser = make(tokenizer, case.get("tools"), prompt=case["prompt"])
    ids = torch.tensor(case["token_ids"] + tokenizer.encode(padding * 9, add_special_tokens=False))
    message = parser.parse_ids(ids)
    assert list(message_faults(case | {"output": case["output"] + padding * 9}, message)) == []
    assert message.ended == ("<|im_end|>" in (case["output"][-10:], padding))
    assert parser.parse_ids(ids.numpy()).token_spans == message.token_spans
    assert message.token_spans[-1].kind == "markup" and message.token_spans[-1].end == len(ids)
    for index, call in enumerate(message.tool_calls):
        text = "".join(tokenizer.decode(ids[s.start : s.end]) for s in message.token_spans if s.call == index)
        record = json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
        assert record == {"name": call.name, "arguments": json.loads(call.arguments)}
