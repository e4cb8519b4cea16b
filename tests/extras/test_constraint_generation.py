"""The constraint behind free reasoning, through the manager, and on a real model."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
from test_constraint_families import (
    BACKENDS,
    EOS,
    FAMILIES,
    TOOLS,
    VALID,
    WRONG,
    message,
    object_of,
    tokenizer_for,
    tools_of,
)
from toy_tokenizers import encode
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasoning_parsers import Parser, ParserManager
from reasoning_parsers.adapters.transformers import GateLogitsProcessor
from reasoning_parsers.structured_output import Request, StructuredOutputManager

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = "<|im_start|>assistant\n"
# The family, its prompt, and reasoning up to where the calls begin.
TURNS = {
    "explicit": ("qwen3", CHATML, "<think>\nAny {text.\n</think>\n\n"),
    "implicit": ("qwen3", CHATML, "<think>\nAny {text.\n"),
    "no reasoning": ("qwen3", CHATML, ""),
    "tagged, explicit": ("glm47", "<|assistant|><think>", "Any {text.</think>"),
    "tagged, implicit": ("glm47", "<|assistant|><think>", "Any {text."),
    "wrapped, implicit": ("kimi_k2", "<think>", "Any {text."),
    "message": (
        "openai_gptoss",
        "<|start|>assistant",
        "<|channel|>analysis<|message|>Any {text.<|end|><|start|>assistant",
    ),
    "message, no reasoning": ("openai_gptoss", "<|start|>assistant", ""),
}


@pytest.mark.parametrize("added", [True, False], ids=["added", "ordinary"])
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize("turn", TURNS)
def test_after_free_reasoning(turn, choice, backend, added):
    family, prompt, reasoning = TURNS[turn]
    tool_family = FAMILIES.get(family, FAMILIES["hermes"])
    tokenizer = tokenizer_for(tool_family.name, added)
    ends = [token for token in map(tokenizer.token_to_id, (EOS, "<|call|>")) if token is not None]
    manager = StructuredOutputManager(tokenizer, backend, family, tool_parser=tool_family, eos_token_ids=ends)
    parser = Parser(family, tokenizer, TOOLS, choice, prompt)
    writer = ParserManager.get_parser(None, tool_family)(tools=TOOLS)

    def is_allowed(text):
        request = Request("r", encode(tokenizer, prompt), parser.tool_constraint(backend))
        manager.grammar_init(request)
        ids = encode(tokenizer, reasoning + text)
        for token in ids if ids and ids[-1] in ends else [*ids, ends[0]]:
            if not manager.grammar_bitmask({"r": request}, ["r"])[0, token // 32] >> token % 32 & 1:
                return False
            request.append_output_token_ids([token])
            assert manager.accept_tokens(request, [token])
        return True

    text = writer.render(message(VALID[0]))
    assert is_allowed(text)
    read = parser.parse(reasoning + text)
    assert (read.reasoning, read.problems) == ("Any {text." * bool(reasoning), [])
    assert [(call.name, json.loads(call.arguments)) for call in read.tool_calls] == [VALID[0]]
    assert not is_allowed(writer.render(message(WRONG[2])))


@pytest.fixture(scope="module")
def model():
    return AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")


@pytest.mark.parametrize(
    ("family", "backend"),
    [("hermes", "xgrammar"), ("qwen3_coder", "guidance"), ("qwen3_coder", "xgrammar"), ("glm47", "guidance")],
)
def test_a_real_model_is_made_to_call(model, family, backend):
    tokenizer, network = model
    city, days = {"type": "string", "maxLength": 20}, {"type": "integer", "minimum": 1, "maximum": 7}
    schema = object_of({"city": city, "days": days}, ["city", "days"])
    parser = ParserManager.get_parser(None, family)(tokenizer, tools_of({"get_weather": schema}), "required")
    chat = [{"role": "user", "content": "What is the weather in Paris for the next 3 days?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    manager = StructuredOutputManager(tokenizer, backend, vocab_size=network.config.vocab_size)
    gate = GateLogitsProcessor(manager, parser.tool_constraint(backend, False), inputs["input_ids"])
    output = network.generate(**inputs, logits_processor=[gate], max_new_tokens=200, do_sample=False)
    *ids, end = output[0, inputs["input_ids"].shape[1] :].tolist()
    read = parser.parse(tokenizer.decode(ids), ids)
    (call,) = read.tool_calls
    assert (call.name, call.complete, read.content, read.problems) == ("get_weather", True, "", [])
    assert end == tokenizer.eos_token_id
    jsonschema.validate(json.loads(call.arguments), schema)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "tool-constraints.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope := {})
    assert (scope["call"].name, scope["call"].complete) == ("get_weather", True)
    assert json.loads(scope["call"].arguments)["city"] in ("Oslo", "Paris")
