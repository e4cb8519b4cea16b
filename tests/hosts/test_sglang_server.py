"""What the patches add to SGLang's server: its start, call ids, the gate's closer, and monitoring."""

import json

import prometheus_client
import pytest
from sglang_kit import SERVER_ARGS, WEATHER, call, tokenizer_with
from sglang_scripted import chat, serve, started

from reasoning_parsers.adapters import shared
from reasoning_parsers.adapters.sglang import patches

# isort: split
from sglang.srt import runtime_context
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.sampling.sampling_params import get_request_reasoning_end_token_ids
from sglang.srt.server_args import ServerArgs

CUT = '<tool_call>\n{"name": "weather", "arguments": {"city": "Os'


def with_template(generation_prompt, *added):
    return tokenizer_with(*added, chat_template="{{ messages[-1].content }}" + generation_prompt)


def publish(**names):
    try:
        runtime_context.publish(ServerArgs(model_path="dummy", **names), role="tokenizer")
    finally:
        runtime_context.publish(SERVER_ARGS, role="tokenizer")


@pytest.mark.parametrize("method", ["_set_response_parser_context", "_requires_response_template_detokenization"])
def test_a_missing_target_stops_the_start_only_where_one_of_our_names_is_selected(monkeypatch, method):
    monkeypatch.delattr(OpenAIServingChat, method)
    patches._check_targets.cache_clear()
    for names in ({"reasoning_parser": "rp_qwen3"}, {"tool_call_parser": "rp_hermes"}):
        with pytest.raises(RuntimeError, match=f"lacks .*{method}"):
            publish(**names)
    with pytest.raises(RuntimeError, match=f"lacks .*{method}"), started(("rp_qwen3", None)):
        pass
    publish(reasoning_parser="qwen3", tool_call_parser="qwen")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("reasoning", ["rp_kimi_k2", None])
def test_ids_have_the_familys_form_and_count_on_from_the_history(reasoning, stream):
    earlier = {"id": "functions.weather:0", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "content": "", "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": earlier["id"], "content": "Sun."},
    ]
    one = '<|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>{"city": "Oslo"}<|tool_call_end|>'
    output = f"<|tool_calls_section_begin|>{one}{one}<|tool_calls_section_end|>"
    answer = chat(output, (reasoning, "rp_kimi_k2"), messages=messages, tools=[WEATHER], stream=stream)
    assert answer.call_ids == ["functions.weather:1", "functions.weather:2"]


def test_kimi_k3_gets_no_empty_stop_string():
    with started(("rp_qwen3", "rp_kimi_k3")) as serving:
        assert serving.chat_encoding_spec == "kimi_k3"
        request = ChatCompletionRequest(
            model="m", messages=[{"role": "user", "content": "Hi."}], input_ids=[1], tools=[WEATHER]
        )
        assert not serving._process_messages(request, is_multimodal=False).stop


def test_the_gate_waits_for_the_closer_with_the_checkpoints_suffix():
    tokenizer = with_template("", "<think:opensource>", "</think:opensource>")
    for name in ("rp_hy_v3", "rp_hy_v4"):
        detector = ReasoningParser(name, tokenizer=tokenizer).detector
        assert detector.get_think_end_token_ids(tokenizer) == [tokenizer.convert_tokens_to_ids("</think:opensource>")]


def test_the_gate_waits_for_the_closer_of_the_effort():
    closer = "</ifm|think_fast>"
    tokenizer = with_template("<|ifm|im_start|>assistant\n<ifm|think_fast>\n", "<ifm|think_fast>", closer)
    answer = chat(f"Hm.{closer}Four.", ("rp_k2_horizon", None), tokenizer, reasoning_effort="medium")
    assert answer.said == ("Hm.", "Four.", [])
    offered = ReasoningParser("rp_k2_horizon", tokenizer=tokenizer).detector.request_selectable_think_end_tokens
    allowed = [tokenizer.encode(text, add_special_tokens=False) for text in offered]  # as the scheduler does
    chosen = get_request_reasoning_end_token_ids(
        answer.generation.sampling_params["custom_params"], allowed_sequences=allowed
    )
    assert chosen == [tokenizer.convert_tokens_to_ids(closer)]


def test_hunyuan_takes_the_effort_none():
    tokenizer = with_template("<｜hy_Assistant｜>")
    answer = chat("Four.", ("rp_hy_v3", None), tokenizer, reasoning_effort="none")
    assert (answer.said, answer.generation.require_reasoning) == (("", "Four.", []), False)


@pytest.fixture
def captured(tmp_path, monkeypatch):
    """Gives the records of the capture file."""
    path = tmp_path / "turns.jsonl"
    monkeypatch.setenv("REASONING_PARSERS_CAPTURE", str(path))
    shared.stage_monitor.cache_clear()
    yield lambda: [json.loads(line) for line in path.read_text().splitlines()]
    shared.stage_monitor.cache_clear()


def cut_calls():
    return prometheus_client.REGISTRY.get_sample_value("reasoning_parsers_problems_total", {"code": "truncated_call"})


@pytest.mark.parametrize("stream", [False, True])
class TestMonitoring:
    def test_a_problem_is_counted_logged_and_captured_with_the_id_that_the_client_sees(self, stream, captured, caplog):
        chat(call("Oslo"), tools=[WEATHER], stream=stream)
        before = cut_calls()
        answer = chat(CUT, tools=[WEATHER], stream=stream)
        assert cut_calls() == before + 1
        assert f"Request {answer.id}: truncated_call" in caplog.text
        (record,) = captured()
        assert (record["request_id"], record["output"]) == (answer.id, CUT)
        assert record["prompt"].endswith("<|im_start|>assistant\n")
        assert record["tools"][0]["function"]["name"] == "weather"

    def test_responses(self, stream, captured):
        request = ResponsesRequest(model="m", input="Hi.", stream=stream, store=False)
        response, _ = serve("<think>Hm.", OpenAIServingResponses, lambda serving: serving.create_responses(request))
        (record,) = captured()
        assert record["request_id"] == (response[-1]["response"] if stream else response)["id"]

    def test_a_tool_detector_alone(self, stream, captured):
        chat(CUT, ("qwen3", "rp_hermes"), tools=[WEATHER], stream=stream)
        (record,) = captured()
        assert (record["output"], record["problem_codes"]) == (CUT, ["truncated_call"])


def test_a_template_of_another_format_gets_one_warning(caplog):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}{% for c in m.tool_calls or [] %}"
        '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}\n</tool_call>'
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    tokenizer = tokenizer_with(chat_template=template)
    for handler in (OpenAIServingChat, OpenAIServingResponses):
        with started(("rp_qwen3", "rp_mistral"), handler=handler, tokenizer=tokenizer, checks_template=True):
            pass
    assert caplog.text.count("Use --tool-call-parser rp_hermes") == 1
