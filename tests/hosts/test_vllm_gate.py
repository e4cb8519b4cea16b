"""vLLM's own structured-output manager, with our reasoner and our structural tags."""

import functools
import json
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest
from vllm.config import DeviceConfig, ModelConfig, ReasoningConfig, StructuredOutputsConfig, VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm_kit import HEADER, MODEL, SCHEMA, WEATHER, Chat, call, encode, smollm3

from reasoning_parsers import Message, Parser, ToolCall

END = "<|im_end|>"
AS_JSON = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
STRICT = [{"type": "function", "function": {**WEATHER[0]["function"], "strict": True}}]
ANSWER = '{"city": "Oslo"}'
NAMED = {"type": "function", "function": {"name": "weather"}}


@functools.cache
def model_config():
    return ModelConfig(MODEL, max_model_len=4096)


@pytest.fixture(scope="module")
def manager():
    gate = StructuredOutputsConfig(reasoning_parser="rp_qwen3")
    config = VllmConfig(device_config=DeviceConfig("cpu"), structured_outputs_config=gate)
    config.model_config = model_config()
    made = StructuredOutputManager(config)
    assert made.reasoner_cls.rp_name == "rp_qwen3"
    yield made
    made.clear_backend()


def decode(manager, params, output, prompt=HEADER, reasoner="rp_qwen3", step=1, ended=None):
    """Makes the scheduler's calls: the text that was masked, and whether all of the output could stand."""
    manager.reasoner_cls = ReasoningParserManager.get_reasoning_parser(reasoner)
    params._backend = "xgrammar"
    request = Request("r", encode(prompt), SamplingParams(structured_outputs=params), None, reasoning_ended=ended)
    manager.grammar_init(request)
    request.structured_output_request._grammar.result()
    ids, masked = encode(output) if isinstance(output, str) else output, []
    for start in range(0, len(ids), step):
        new, row = ids[start : start + step], manager.grammar_bitmask({"r": request}, ["r"], {})[0]
        if (row != -1).sum() > 1:  # during reasoning, only a call's opener is ever masked
            masked += new
        request.append_output_token_ids(new)
        if not (row[new[0] >> 5] >> (new[0] & 31) & 1 and manager.accept_tokens(request, new)):
            return SimpleNamespace(masked=smollm3().decode(masked), allowed=False)
    return SimpleNamespace(masked=smollm3().decode(masked), allowed=True)


def json_params():
    return StructuredOutputsParams(json=SCHEMA)


@pytest.mark.parametrize(
    ("reasoner", "prompt", "thought"),
    [
        ("rp_qwen3", HEADER, "<think>\nIf a < b {\n</think>"),
        ("rp_qwen3", f"{HEADER}<think>\n", "Hm.</think>"),
        ("rp_qwen3", f"{HEADER}<think>\n\n</think>\n\n", ""),
        (
            "rp_qwen3",
            f"{HEADER}<think>a</think>b<|im_end|>\n<|im_start|>user\n</think><|im_end|>\n{HEADER}",
            "<think>c</think>",
        ),
        ("rp_auto", HEADER, "<think>Hm.</think>"),
        ("rp_seed_oss", "<seed:bos>assistant\n", "<seed:think>a > b </seed:th></seed:think>"),  # several tokens here
    ],
)
def test_the_mask_starts_right_after_the_closer(manager, reasoner, prompt, thought):
    result = decode(manager, json_params(), encode(thought) + encode(ANSWER), prompt, reasoner)
    assert (result.masked, result.allowed) == (ANSWER, True)
    assert not decode(manager, json_params(), encode(thought) + encode("Oslo"), prompt, reasoner).allowed


@pytest.mark.parametrize("step", [2, 3, 5])
@pytest.mark.parametrize(("reasoner", "marker"), [("rp_qwen3", "think"), ("rp_seed_oss", "seed:think")])
def test_tokens_that_are_accepted_together_are_split_at_the_closer(manager, reasoner, marker, step):
    thought = encode(f"<{marker}>One, two.</{marker}>")
    assert decode(manager, json_params(), thought + encode(ANSWER), "", reasoner, step).allowed
    assert not decode(manager, json_params(), thought + encode("x"), "", reasoner, step).allowed


def test_a_closer_in_ordinary_tokens_starts_no_mask(manager):
    result = decode(manager, json_params(), [*encode("<think>a</"), *encode("think> and on")])
    assert (result.masked, result.allowed) == ("", True)


def test_a_calls_opener_cannot_end_reasoning_before_json(manager):
    assert not decode(manager, json_params(), "<think>a<tool_call>").allowed


def test_the_fast_path_declines_only_a_token_that_could_complete_a_longer_marker():
    single, several = (ReasoningParserManager.get_reasoning_parser(n)(smollm3()) for n in ("rp_qwen3", "rp_seed_oss"))
    assert single.find_reasoning_end(encode("a</think>b")) == (1, False)
    assert single.find_reasoning_end(encode("a<tool_call>")) == (1, True)
    assert single.find_reasoning_end(encode(">")) == several.find_reasoning_end(encode("word")) == (1, False)
    assert several.find_reasoning_end(encode(">")) is None


def test_a_thinking_budget_gets_our_markers():
    config = ReasoningConfig(reasoning_parser="rp_qwen3")
    config.initialize_token_ids(model_config())
    assert (config.reasoning_start_token_ids, config.reasoning_end_token_ids) == (encode("<think>"), encode("</think>"))


def allows(manager, chat, output):
    """Whether the output can stand under all that the chat endpoint hands the engine."""
    params = chat.request.extract_structured_outputs()
    return decode(manager, params, output, smollm3().decode(chat.prompt), ended=chat.reasoning_ended).allowed


def forced(reasoning="rp_qwen3", tool="rp_hermes", prompt=HEADER, **body):
    return Chat(reasoning, tool, prompt, **{"tools": WEATHER, "tool_choice": "required", **body})


def tools_with(schema, **more):
    return [{"type": "function", "function": {"name": "f", "parameters": schema, **more}}]


@pytest.mark.parametrize("reasoning", ["rp_qwen3", "qwen3"])
@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
def test_a_forced_call_is_in_the_models_own_format(manager, reasoning, choice):
    chat = forced(reasoning, tool_choice=choice)
    for thought in ("<think>Hm.</think>\n\n", "<think>Hm.</think>", "<think>Hm.\n"):
        assert allows(manager, chat, f"{thought}{call('Oslo')}{END}")
        for wrong in (call("Oslo").replace("weather", "other"), call("Oslo").replace("city", "town")):
            assert not allows(manager, chat, thought + wrong)
    assert not allows(manager, chat, f"<think>Hm.</think>\n\n{END}")


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ({"response_format": AS_JSON}, ANSWER),
        ({"response_format": {"type": "json_object"}}, ANSWER),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "no"),
        ({"tools": WEATHER, "tool_choice": "required"}, call("Oslo")),
        ({"tools": STRICT, "tool_choice": "auto", "response_format": AS_JSON}, ANSWER),
        ({"tools": STRICT, "tool_choice": "auto", "response_format": AS_JSON}, call("Oslo")),
    ],
    ids=["schema", "object", "choice", "required", "schema-or-call", "call-or-schema"],
)
def test_a_model_cannot_escape_by_skipping_reasoning_or_by_ending_inside_it(manager, body, answer):
    chat = Chat("rp_qwen3", "rp_hermes", **body)
    for output in (answer, f"<think>\nIf a < b {{\n</think>\n\n{answer}", f"<think>Łódź 🦦</think>{answer}"):
        assert allows(manager, chat, output + END)
    for output in ("Sure, it is Oslo.", END, f"<think>Hm.{END}", "<think>Hm.</think>Sure."):
        assert not allows(manager, chat, output)
    opened = Chat("rp_qwen3", "rp_hermes", f"{HEADER}<think>\n", **body)
    assert allows(manager, opened, f"Hm.</think>\n\n{answer}{END}")
    assert not allows(manager, opened, f"Hm.{END}")


def test_a_budget_can_close_reasoning_inside_a_character(manager):
    ids = [*encode("<think>"), encode("🦦")[0], *encode(f"</think>{ANSWER}{END}")]
    assert allows(manager, Chat("rp_qwen3", "rp_hermes", response_format=AS_JSON), ids)


@pytest.mark.parametrize(
    ("prompt", "body"),
    [
        (f"{HEADER}<think>\n\n</think>\n\n", {"response_format": AS_JSON}),
        (HEADER, {"response_format": AS_JSON, "include_reasoning": False}),
        (HEADER, {"structured_outputs": {"regex": "a+"}}),
        (HEADER, {"structured_outputs": {"json": {"type": "array", "uniqueItems": True}}}),
        (HEADER, {"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": True}}),
    ],
    ids=["no-reasoning", "hidden", "regex", "not-for-xgrammar", "options"],
)
def test_a_constraint_that_needs_no_tag_or_fits_in_none_stays_as_it_was(prompt, body):
    assert Chat("rp_qwen3", "rp_hermes", prompt, **body).request.extract_structured_outputs().structural_tag is None


def test_hidden_reasoning_can_still_end_before_a_call_that_is_optional(manager):
    chat = Chat("rp_qwen3", "rp_hermes", f"{HEADER}<think>\n", tools=STRICT, include_reasoning=False)
    output = f"A secret.</think>Open.{END}"
    assert allows(manager, chat, output)
    assert [result.content for result in chat.every_way(encode(output))] == ["Open."] * 4


TWO_KEYS = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}


def tagged_call(*keys):
    arguments = "".join(f"<parameter={key}>\n1\n</parameter>\n" for key in keys)
    return f"<tool_call>\n<function=f>\n{arguments}</function>\n</tool_call>"


@pytest.mark.parametrize("parallel", [True, False])
def test_a_tagged_format_keeps_all_arguments_when_calls_are_limited_to_one(manager, parallel):
    chat, one = (
        forced(tool="rp_qwen3_coder", tools=tools_with(TWO_KEYS), parallel_tool_calls=parallel),
        tagged_call(*"ab"),
    )
    assert allows(manager, chat, f"<think>a</think>\n\n{one}{END}")
    assert allows(manager, chat, f"<think>a</think>\n\n{one}\n{one}{END}") == parallel


@pytest.mark.parametrize(
    ("tool", "one"),
    [
        ("rp_hermes", '<tool_call>\n{"name": "f", "arguments": {"b": 1, "a": "x"}}\n</tool_call>'),
        ("rp_qwen3_coder", tagged_call(*"ba")),
    ],
)
def test_limiting_calls_to_one_does_not_fix_the_order_of_keys(manager, tool, one):
    chat = forced(tool=tool, tools=tools_with(TWO_KEYS), tool_choice="auto", parallel_tool_calls=False)
    assert allows(manager, chat, f"<think>a</think>\n\n{one}{END}")
    assert not allows(manager, chat, f"<think>a</think>\n\n{one}\n{one}{END}")


def test_auto_is_constrained_only_for_a_strict_tool(manager):
    assert forced(tool_choice="auto").request.structured_outputs is None
    chat = forced(tool_choice="auto", tools=STRICT)
    assert allows(manager, chat, f"<think>a</think>\n\nNo need.{END}")
    assert not allows(manager, chat, f"<think>a</think>\n\n{call('Oslo').replace('city', 'town')}")


class Ordinary(pydantic.BaseModel):
    tags: set[str]
    path: Path
    url: pydantic.HttpUrl
    data: bytes
    key: pydantic.UUID4
    step: int = pydantic.Field(multiple_of=5)
    code: str = pydantic.Field(pattern="^[a-z]+$", max_length=8)
    record: dict[str, int] = pydantic.Field(json_schema_extra={"propertyNames": {"type": "string"}})


@pytest.mark.parametrize("tool", ["hermes", "qwen3_coder"])
def test_an_ordinary_tool_can_be_required(manager, tool):
    arguments = {"tags": ["a"], "path": "/a b", "url": "https://a.b/", "data": "x"}
    arguments |= {"key": "8c1f7c2e-5b0a-4c57-9d2e-0f6b1a3c4d5e", "step": 10, "code": "abc", "record": {"n": 1}}
    Ordinary(**arguments)
    chat = forced(tool=f"rp_{tool}", tools=tools_with(Ordinary.model_json_schema()))
    output = Parser(tool).render(Message(tool_calls=[ToolCall("", "f", json.dumps(arguments))]))
    assert allows(manager, chat, f"<think>a</think>\n\n{output.strip()}{END}")
    assert not allows(manager, chat, "<think>a</think>\n\nNo.")


def test_a_schema_that_cannot_be_enforced_is_refused_only_where_that_was_asked_for():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}, "required": ["a"]}
    assert forced(tools=tools_with(schema)).request.structured_outputs.structural_tag
    with pytest.raises(VLLMValidationError, match="nowhere"):
        forced(tools=tools_with(schema, strict=True))
