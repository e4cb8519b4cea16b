"""A real `generate()`. The model was never trained to think, and spells `</think>` in ordinary tokens."""

import runpy
import sys
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Literal

import pytest
import torch
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasoning_parsers import InvalidRequestError, Parser
from reasoning_parsers.adapters.transformers import DeltaStreamer, GateLogitsProcessor
from reasoning_parsers.structured_output import StructuredOutputManager, StructuredOutputsParams

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER = AutoTokenizer.from_pretrained(NAME, padding_side="left")
MODEL = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
ROOT = Path(__file__).parents[2]


class Answer(BaseModel, extra="forbid"):
    city: Literal["Lisbon", "Paris"]


JSON, CHOICE = StructuredOutputsParams(json=Answer), StructuredOutputsParams(choice=["yes", "no"])


@cache
def manager(backend="guidance"):
    return StructuredOutputManager(TOKENIZER, backend, "qwen3")


def prompt(question="What is the capital of Portugal?", prefill="<think>\n"):
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{prefill}"


def generate(prompts, params=JSON, backend="guidance", **options):
    inputs = TOKENIZER(prompts, return_tensors="pt", padding=True)
    gate = GateLogitsProcessor(manager(backend), params, inputs.input_ids, inputs.attention_mask, thinking_budget=6)
    torch.manual_seed(0)
    rows = MODEL.generate(**inputs, logits_processor=[gate], max_new_tokens=120, **options)
    messages = []
    for row, ids in enumerate(rows[:, inputs.input_ids.shape[1] :].tolist()):
        ids = ids[: ids.index(TOKENIZER.eos_token_id)]
        parser = Parser("qwen3", TOKENIZER, prompt=prompts[row * len(prompts) // len(rows)])
        messages.append(parser.parse(TOKENIZER.decode(ids), ids))
    assert not any(message.problems for message in messages)
    return messages


@pytest.mark.parametrize("backend", ["guidance", "xgrammar", "outlines"])
def test_free_text_and_then_valid_json(backend):
    (message,) = generate([prompt()], backend=backend)
    assert message.reasoning
    assert Answer.model_validate_json(message.content)


@pytest.mark.parametrize("options", [{"do_sample": True}, {"num_beams": 2}], ids=["sampling", "beams"])
def test_a_padded_batch_gives_each_prompt_its_own_start_and_constraint(options):
    prompts = [prompt(), prompt("Is it?", "<think></think>")]
    messages = generate(prompts, [JSON, CHOICE], num_return_sequences=2, **options)
    assert all(message.reasoning and Answer.model_validate_json(message.content) for message in messages[:2])
    assert {(message.reasoning, message.content) for message in messages[2:]} <= {("", "yes"), ("", "no")}


def test_prompt_lookup_and_the_streamer_change_nothing():
    text = prompt('Repeat: The capital is Lisbon.</think>{"city": "Rome"} or {"city": "Lisbon"}')
    (expected,) = generate([text])
    streamer = DeltaStreamer(parser := Parser("qwen3", TOKENIZER, prompt=text), TOKENIZER, timeout=120)
    thread = Thread(target=generate, args=([text],), kwargs={"streamer": streamer, "prompt_lookup_num_tokens": 4})
    thread.start()
    deltas = list(streamer)
    thread.join()
    assert all(deltas)
    assert "".join(delta.reasoning for delta in deltas) == expected.reasoning
    assert "".join(delta.content for delta in deltas) == parser.message.content == expected.content


def test_a_mask_depends_on_the_ids_alone():
    start = TOKENIZER(prompt(), return_tensors="pt").input_ids
    ids = torch.cat([start, TOKENIZER('So.</think>\n{"city": "Rome"}', return_tensors="pt").input_ids], 1)
    scores, used = torch.zeros(1, len(TOKENIZER) + 64), GateLogitsProcessor(manager(), JSON, start)
    for length in (0, 1, 1, 7, 8, 3, 4, 5, 12, 13, 6, 0):
        row = ids[:, : start.shape[1] + length]
        assert torch.equal(used(row, scores), GateLogitsProcessor(manager(), JSON, start)(row, scores))
    assert used(start, scores)[0, TOKENIZER.eos_token_id] == float("-inf")


def test_misuse_gets_a_message():
    ids = torch.tensor([[5, 6], [7, 8]])
    with pytest.raises(InvalidRequestError, match="regex"):
        GateLogitsProcessor(manager(), StructuredOutputsParams(regex="("), ids)
    with pytest.raises(ValueError, match="1 constraints for 2 prompts"):
        GateLogitsProcessor(manager(), [JSON], ids)
    with pytest.raises(ValueError, match="other input_ids"):
        GateLogitsProcessor(manager(), JSON, ids)(ids + 1, torch.zeros(2, len(TOKENIZER)))
    with pytest.raises(ValueError, match="one sequence"):
        DeltaStreamer(Parser("qwen3"), TOKENIZER).put(ids)


def test_the_example_runs(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["think_then_json.py", "--budget", "6"])
    names = runpy.run_path(str(ROOT / "examples" / "think_then_json.py"))
    assert names["parser"].message.reasoning
    assert names["Answer"].model_validate_json(names["parser"].message.content)
