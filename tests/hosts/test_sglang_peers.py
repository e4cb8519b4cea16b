"""For each name that SGLang also has: what it reads from our class, beside what it reads from its own.

Each difference is listed with its reason, so that a new one on either side fails.
"""

import functools
import re
from types import SimpleNamespace

import pytest
from sglang_kit import WEATHER, Stages, flags, tokenizer_with
from sglang_scripted import started

# isort: split
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

NEED_THEIR_MODEL = {"response_template", "ergo"}  # SGLang's own cannot be made with another tokenizer
REASONING_NAMES = sorted(name for name in ReasoningParser.DetectorMap.keys() - NEED_THEIR_MODEL if name[:3] != "rp_")
TOOL_NAMES = sorted(
    name for name in FunctionCallParser.ToolCallParserEnum.keys() - NEED_THEIR_MODEL if name[:3] != "rp_"
)


def differing_names(readings):
    """For each thing that was read, the names under which the two classes differ."""
    found = {}
    for name, (own, ours) in readings.items():
        for key in (key for key in own if own[key] != ours[key]):
            found.setdefault(key, set()).add(name)
    return found


def read_reasoning(name, tokenizer):
    with flags(name, None):
        detector = ReasoningParser(name, tokenizer=tokenizer).detector
    return {
        "opener": detector.think_start_token + detector.think_start_self_label,
        "closer": detector.think_end_token,
        "closer's ids": detector.get_think_end_token_ids(tokenizer),
        "other closers": set(getattr(detector, "request_selectable_think_end_tokens", ())),
        "lookahead": detector.get_think_end_lookahead_id(tokenizer),
        "call's opener": detector.tool_start_token,
        "optional opener": getattr(detector, "get_optional_think_start_token_id", lambda _: None)(tokenizer),
        "unasked opener": detector.get_self_opened_think_start_token_ids(tokenizer),
        "barred in reasoning": detector.think_excluded_tokens,
        "default": detector.reasoning_default,
        "thinks internally": detector.thinks_internally,
        "frames answers": detector.get_answer_frame() is not None,
    }


def test_what_sglang_reads_from_a_reasoning_detector():
    readings = {}
    for name in REASONING_NAMES:
        own = ReasoningParser(name).detector
        tokenizer = tokenizer_with(own.think_start_token, own.think_end_token, own.tool_start_token)
        readings[name] = read_reasoning(name, tokenizer), read_reasoning(f"rp_{name}", tokenizer)
    assert len(readings) >= 41
    assert differing_names(readings) == {
        # Our constraint on calls writes the next message's header itself, so the gate opens before that.
        "closer": {"beam"},
        "closer's ids": {"beam"},
        # Our grammar has a second pair of markers, which a prompt may open.
        "other closers": {"mistral"},
        # We give the family's own opener, and only where it is one token that ends reasoning in our grammar.
        "call's opener": {"deepseek-v3", "dots", "hunyuan", "k2_horizon", "kimi_k3", "minimax", "poolside_v1", "step5"},
        # SGLang's frame lets the model write other messages first, which we would add to the content.
        "frames answers": {"inkling", "muse"},
    }


@pytest.mark.parametrize("name", ["beam", "gpt-oss", "inkling", "muse"])
def test_an_answer_that_the_gate_forces_after_the_closer_is_content(name):
    detector = ReasoningParser(f"rp_{name}").detector
    for result in Stages(f"rp_{name}", None).every_way(
        f'{detector.think_start_token}Hm.{detector.think_end_token}{{"a": 1}}'
    ):
        assert (result.reasoning, result.content) == ("Hm.", '{"a": 1}')


def read_switch(chat, name):
    """What SGLang makes of the requests that switch thinking, under the reasoning parser `name`."""
    chat.reasoning_parser, chat._reasoning_detector = name, ReasoningParser(name).detector
    asked = functools.partial(ChatCompletionRequest, model="m", messages=[{"role": "user", "content": "Hi."}])
    bodies = [{}, *({"reasoning_effort": effort} for effort in ("none", "high"))]
    bodies += [{"chat_template_kwargs": {key: on}} for key in ("thinking", "enable_thinking") for on in (True, False)]
    reading = {str(body): chat._get_reasoning_from_request(asked(**body)) for body in bodies}
    for enabled in (True, False):  # as the Messages endpoint does
        request = asked()
        try:
            chat.apply_reasoning_enabled(request, enabled)
            reading[f"thinking: {enabled}"] = request.reasoning_effort, request.chat_template_kwargs
        except ValueError:
            reading[f"thinking: {enabled}"] = "refused"
    return reading


def test_requests_switch_thinking_as_under_sglangs_own_name():
    with started(("rp_qwen3", None)) as chat:
        chat.template_manager = SimpleNamespace(reasoning_config=None)  # a template that does not show its switch
        readings = {name: (read_switch(chat, name), read_switch(chat, f"rp_{name}")) for name in REASONING_NAMES}
        assert differing_names(readings) == {}
        assert readings["deepseek-v3"][1]["thinking: False"] == (None, {"thinking": False})
        assert read_switch(chat, "rp_hy_v3") == read_switch(chat, "rp_hy_v4") == readings["hunyuan"][0]


@pytest.mark.parametrize(("name", "default"), [("rp_qwen3_5", "enable_thinking"), ("rp_olmo3", "always")])
def test_the_grammar_gives_the_default_of_a_family_that_sglang_lacks(name, default):
    assert ReasoningParser(name).detector.reasoning_default == default


def read_tool(chat, name):
    parser = FunctionCallParser([Tool(**WEATHER)], name)
    chat.tool_call_parser = name
    encoder = chat._resolve_chat_encoding_spec()
    call_id = chat._process_tool_call_id(SimpleNamespace(name="weather", tool_index=1), 2)
    return {
        "encoder": encoder,
        "stop": parser.detector.eot_token if encoder == "kimi_k3" else None,  # no other family's is read
        "id": re.sub(r"^call_\w{24}$", "random", call_id),
        "parses without tools": parser.detector.parses_without_tools(),
        "constrains auto": parser.get_structure_constraint("auto") is not None,
    }


def test_what_sglang_reads_from_a_tool_detector():
    with started((None, "rp_hermes")) as chat:
        readings = {name: (read_tool(chat, name), read_tool(chat, f"rp_{name}")) for name in TOOL_NAMES}
    assert len(readings) >= 50
    assert readings["kimi_k2"][1]["id"] == "functions.weather:3"
    assert differing_names(readings) == {
        # A stop string is cut from the text, and the turn ends by itself a few tokens later.
        "stop": {"kimi_k3"},
        # These families' templates have a form of their own for ids.
        "id": {"cohere_command4", "mistral"},
        # With no tools offered, call markup is content.
        "parses without tools": {"minimax-m3"},
        # Under "auto" we constrain only where a tool is strict.
        "constrains auto": {"flint", "glm47", "inkling", "kimi_k3"},
    }
