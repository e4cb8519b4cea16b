"""vLLM's own structured-output manager, with our reasoner and our structural tags."""

import functools
from types import SimpleNamespace

import pytest
from vllm.config import DeviceConfig, ModelConfig, ReasoningConfig, StructuredOutputsConfig, VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.reasoning import ReasoningParserManager
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm_kit import HEADER, MODEL, SCHEMA, WEATHER, Chat, call, encode, smollm3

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


def decode(manager, params, output, prompt=HEADER, reasoner="rp_qwen3", step=1):
    """Makes the scheduler's calls: the text that was masked, and whether all of the output could stand."""
    manager.reasoner_cls = ReasoningParserManager.get_reasoning_parser(reasoner)
    params._backend = "xgrammar"
    request = Request("r", encode(prompt), SamplingParams(structured_outputs=params), None)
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


def forced(reasoning="rp_qwen3", tool="rp_hermes", prompt=HEADER, **body):
    return Chat(reasoning, tool, prompt, **{"tools": WEATHER, "tool_choice": "required", **body}).request


@pytest.mark.parametrize("reasoning", ["rp_qwen3", "qwen3"])
@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
@pytest.mark.parametrize("thought", ["<think>Hm.</think>\n\n", "<think>Hm.</think>", "<think>Hm.\n"])
def test_a_forced_call_is_in_the_models_own_format(manager, reasoning, choice, thought):
    params = forced(reasoning, tool_choice=choice).structured_outputs
    assert decode(manager, params, f"{thought}{call('Oslo')}<|im_end|>").allowed
    for wrong in (call("Oslo").replace("weather", "other"), call("Oslo").replace("city", "town")):
        assert not decode(manager, params, thought + wrong).allowed
    assert not decode(manager, params, "<think>Hm.</think>\n\n<|im_end|>").allowed


@pytest.mark.parametrize("parallel", [True, False])
def test_a_tagged_format_keeps_all_arguments_when_calls_are_limited_to_one(manager, parallel):
    schema = {"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    params = forced(tool="rp_qwen3_coder", tools=tools, parallel_tool_calls=parallel).structured_outputs
    arguments = "<parameter=a>\nx\n</parameter>\n<parameter=b>\n1\n</parameter>\n"
    one = f"<tool_call>\n<function=f>\n{arguments}</function>\n</tool_call>"
    assert decode(manager, params, f"<think>a</think>\n\n{one}<|im_end|>").allowed
    assert decode(manager, params, f"<think>a</think>\n\n{one}\n{one}<|im_end|>").allowed == parallel


def test_auto_is_constrained_only_for_a_strict_tool(manager):
    assert forced(tool_choice="auto").structured_outputs is None
    strict = [{"type": "function", "function": {**WEATHER[0]["function"], "strict": True}}]
    params = forced(tool_choice="auto", tools=strict).structured_outputs
    assert decode(manager, params, "<think>a</think>\n\nNo need.<|im_end|>").allowed
    assert not decode(manager, params, f"<think>a</think>\n\n{call('Oslo').replace('city', 'town')}").allowed


def test_a_schema_that_cannot_be_enforced_is_refused_only_where_that_was_asked_for():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}, "required": ["a"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    with pytest.raises(VLLMValidationError):
        forced(tools=tools)
    assert forced(tools=tools, tool_choice="auto", parallel_tool_calls=False).structured_outputs is None
