"""Our names through SGLang's entry point, its two parser classes, its gate, and its chat and Responses handlers."""

import argparse
import functools
import json
import os
import pathlib
import subprocess
import sys

import pydantic
import pytest
import xgrammar
from host_cases import faults, load_cases
from sglang_kit import CHUNK_SIZES, WEATHER, Stages, call, flags, smollm3
from sglang_scripted import chat, essence, serve

# isort: split
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarObject
from sglang.srt.entrypoints.openai.protocol import ResponsesRequest
from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.server_args import ServerArgs

NO_OPTION = "a request has no field for whitespace= or interleaved="
NO_TOOLS = "SGLang runs no tool parser for a request without tools"
TOOL_FORM = "the chat endpoint refuses tools in another API's form"
EXCLUDED = {
    "keep/layout-stays": NO_OPTION,
    "repeat/asked-for": NO_OPTION,
    "flush/kimi-ends-in-section-opener": NO_TOOLS,
    "flush/gigachat3-ends-in-opener-that-begins-with-an-end-token": NO_TOOLS,
    "types/no-schema": NO_TOOLS,
    "longcat/end": NO_TOOLS,
    "hermes-schemas-unknown": NO_TOOLS,
    "types/responses-form": TOOL_FORM,
    "tools/mcp-form": TOOL_FORM,
    "responses-namespace-schema": TOOL_FORM,
    "types/anthropic-form": TOOL_FORM,
    "names/alias/tool/Granite_20B_FC": "SGLang matches a tool parser's name exactly, and we list them in lower case",
}
MENTION = f"<think>\nUse <tool_call> tags.\n</think>\n\nOne.\n{call('Oslo')}"


# The two parser classes


@pytest.mark.no_cover
def test_conformance_cases_whole_and_streamed():
    cases, failed, run = load_cases(), {}, 0
    for case in (case for case in cases if case["id"] not in EXCLUDED):
        names = (name and f"rp_{name}" for name in (case["reasoning_parser"], case["tool_parser"]))
        body = {key: case[key] for key in ("tools", "tool_choice", "chat_template_kwargs") if case.get(key)}
        stages = Stages(*names, case.get("prompt") or "", **body)
        # SGLang is slow to make its parsers, so the cases take turns at the sizes of chunk.
        results = stages.every_way(case["output"], [CHUNK_SIZES[run % len(CHUNK_SIZES)]])
        if found := [fault for result in results for fault in faults(case, result)]:
            failed[case["id"]] = found[0]
        run += 1
    assert failed == {}
    assert run == len(cases) - len(EXCLUDED) >= 1043
    assert run >= 0.9 * len(cases)


@pytest.mark.parametrize("names", [("rp_qwen3", "qwen"), ("qwen3", "rp_hermes"), ("rp_auto", "rp_auto")], ids="+".join)
def test_other_pairs(names):
    stages = Stages(*names, tokenizer=smollm3(), tools=[WEATHER])
    for result in stages.every_way(f"<think>\nHm.\n</think>\n\n{call('Oslo')}"):
        assert essence(result) == ("Hm.", "", [("weather", {"city": "Oslo"})])
    for result in stages.every_way("<think>\nHm.\n</think>\n\nOne."):
        assert essence(result) == ("Hm.", "One.", [])


@pytest.mark.parametrize("tool", ["qwen", "rp_hermes"])
def test_a_call_in_reasoning_reaches_the_tool_detector_only_if_it_ends_the_turn(tool):
    stages, draft = Stages("rp_qwen3", tool, tokenizer=smollm3(), tools=[WEATHER]), f"Maybe {call('Rome')} but no."
    for result in stages.every_way(f"<think>{draft}\n{call('Oslo')}"):
        assert essence(result) == (draft, "", [("weather", {"city": "Oslo"})])


@pytest.mark.parametrize("reasoning", ["rp_qwen3", None])
def test_text_and_calls_of_one_chunk_keep_their_order(reasoning):
    events = Stages(reasoning, "rp_hermes", tools=[WEATHER]).events([f"One.{call('Oslo')}Two.{call('Rome')}Three."])
    order = [part for _, text, calls in events for part in (text, *(item.parameters for item in calls)) if part]
    assert order == ["One.", '{"city": "Oslo"}', "Two.", '{"city": "Rome"}', "Three."]


def test_reasoning_that_is_not_streamed_comes_at_once():
    stages = Stages("rp_qwen3", None, stream_reasoning=False)
    for text in ("<think>One two.</think>Three.", "<think>One two."):
        assert [reasoning for reasoning, _, _ in stages.events(list(text)) if reasoning] == ["One two."]


def test_with_no_prompt_the_name_and_the_switch_pick_the_start():
    assert essence(Stages("rp_qwen3", None).whole("Four.")) == ("", "Four.", [])
    assert essence(Stages("rp_qwen3_5", None).whole("Four.")) == ("Four.", "", [])
    off = Stages("rp_qwen3_5", None, chat_template_kwargs={"enable_thinking": False})
    assert essence(off.whole("Four.")) == ("", "Four.", [])


def test_the_gate_ends_at_a_closer_and_at_a_call():
    tokenizer = smollm3()
    with flags("rp_qwen3", "rp_hermes"):
        detector = ReasoningParser("rp_qwen3", tokenizer=tokenizer).detector
    for marker in ("</think>", "<tool_call>"):
        opener = tokenizer.encode(detector.tool_start_token, add_special_tokens=False)
        gate = ReasonerGrammarObject(None, detector.get_think_end_token_ids(tokenizer), tool_start_ids=opener)
        gate.maybe_init_reasoning(True)
        for token in tokenizer.encode(f"<think>Hm.{marker}", add_special_tokens=False):
            assert gate.tokens_after_end == -1
            gate.accept_token(token)
        assert gate.tokens_after_end == 0


# The entry point


def test_the_command_line_takes_our_names_and_keeps_its_own():
    command = argparse.ArgumentParser()
    ServerArgs.add_cli_args(command)
    for names in (("rp_qwen3", "rp_hermes"), ("qwen3", "hermes")):
        given = command.parse_args(["--model-path=m", "--reasoning-parser", names[0], "--tool-call-parser", names[1]])
        assert (given.reasoning_parser, given.tool_call_parser) == names
    assert type(ReasoningParser("qwen3").detector).__module__.startswith("sglang.")


def test_a_pair_that_cannot_work_is_refused_at_start_up():
    with flags("rp_gpt-oss", "rp_hermes"), pytest.raises(ValueError, match="cannot be paired"):
        ReasoningParser("rp_gpt-oss")


PLUGIN_USER = """
from sglang.srt.plugins import load_plugins
load_plugins()
from sglang.srt.parser.reasoning_parser import ReasoningParser
print(ReasoningParser("rp_plan").parse_non_stream("<plan>Easy.</plan>Four."))
print(ReasoningParser("qwen3").parse_non_stream("<think>Easy.</think>Four."))
try:
    ReasoningParser("rp_broken")
except ValueError as error:
    print(error)
"""


def test_own_grammars_work_and_a_broken_one_fails_only_when_selected(tmp_path):
    (tmp_path / "plan.grammar").write_text('thought = "<plan>" REASONING "</plan>"')
    (tmp_path / "broken.grammar").write_text("thought = missing")
    env = os.environ | {"REASONING_PARSERS_PLUGINS": os.pathsep.join(map(str, tmp_path.iterdir()))}
    done = subprocess.run([sys.executable, "-c", PLUGIN_USER], env=env, capture_output=True, text=True, check=True)
    assert done.stdout.count("('Easy.', 'Four.')") == 2
    assert "broken.grammar:1" in done.stdout


# The handlers, over a scripted engine


@pytest.mark.parametrize("stream", [False, True])
class TestHandlers:
    def test_a_mention_and_a_call(self, stream):
        answer = chat(MENTION, tools=[WEATHER], stream=stream)
        assert answer.said == ("Use <tool_call> tags.", "One.", [("weather", {"city": "Oslo"})])
        assert answer.finish_reason == "tool_calls"

    def test_the_flush(self, stream):
        answer = chat("<think>Hm.</think>If a <", tools=[WEATHER], stream=stream)
        assert (answer.said, answer.finish_reason) == (("Hm.", "If a <", []), "stop")

    def test_a_cut_call_cannot_be_run(self, stream):
        answer = chat('<tool_call>\n{"name": "weather", "arguments":', tools=[WEATHER], stream=stream)
        assert answer.said == ("", "", [("weather", None)])
        assert answer.finish_reason == ("stop" if stream else "tool_calls")  # only a stream asks the detector

    def test_an_invalid_call_has_its_suffix_though_text_follows(self, stream):
        output = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo" 2}}\n</tool_call>\nDone.'
        tools = [{"type": "function", **WEATHER["function"]}]
        request = ResponsesRequest(model="m", input="Hi.", tools=tools, stream=stream, store=False)
        response, _ = serve(output, OpenAIServingResponses, lambda serving: serving.create_responses(request))
        items = (response[-1]["response"] if stream else response)["output"]
        (function,) = (item for item in items if item["type"] == "function_call")
        assert (function["arguments"][-2:], function["status"]) == ("\n!", "incomplete")

    def test_tool_choice_none_leaves_the_markup(self, stream):
        answer = chat(MENTION, tools=[WEATHER], tool_choice="none", stream=stream)
        assert answer.said == ("Use <tool_call> tags.", f"One.\n{call('Oslo')}", [])

    def test_the_prompt_picks_the_start_and_the_gate(self, stream):
        closed = {"messages": [{"role": "system", "content": "/no_think"}, {"role": "user", "content": "Hi."}]}
        answer = chat("Four.", ("rp_deepseek_r1", None), stream=stream, **closed)
        assert (answer.said, answer.generation.require_reasoning) == (("", "Four.", []), False)
        opened = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "<think>\nSo"}]
        answer = chat(" easy.</think>Four.", messages=opened, continue_final_message=True, stream=stream)
        assert (answer.said, answer.generation.require_reasoning) == (("easy.", "Four.", []), True)

    def test_special_tokens_are_kept_for_us_alone(self, stream):
        for name, skips in (("rp_qwen3", False), ("qwen3", True)):
            answer = chat("<think>Hm.</think>Four.", (name, None), stream=stream)
            assert answer.said == ("Hm.", "Four.", [])
            assert answer.generation.sampling_params["skip_special_tokens"] is skips

    def test_responses(self, stream):
        tools = [{"type": "function", **WEATHER["function"]}]
        request = ResponsesRequest(model="m", input="Hi.", tools=tools, stream=stream, store=False)
        response, _ = serve(MENTION, OpenAIServingResponses, lambda serving: serving.create_responses(request))
        reasoning, message, function = (response[-1]["response"] if stream else response)["output"]
        assert reasoning["content"][0]["text"] == "Use <tool_call> tags."
        assert message["content"][0]["text"] == "One."
        assert (function["name"], function["arguments"]) == ("weather", '{"city": "Oslo"}')


@functools.cache
def compiler():
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(smollm3()))


def constraint_of(answer):
    """A function that says whether a text fits the structural tag which the engine was given."""
    compiled = compiler().compile_structural_tag(answer.generation.sampling_params["structural_tag"])

    def allows(text):
        ids = smollm3().encode(text + smollm3().eos_token, add_special_tokens=False)
        return all(map(xgrammar.GrammarMatcher(compiled).accept_token, ids))

    return allows


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "weather"}}])
def test_a_forced_call_is_in_the_models_own_format(choice):
    answer = chat(
        f"<think>Hm.</think>\n\n{call('Oslo')}", tools=[WEATHER], tool_choice=choice, parallel_tool_calls=False
    )
    assert answer.said == ("Hm.", "", [("weather", {"city": "Oslo"})])
    allows = constraint_of(answer)
    assert allows(f"\n\n{call('Oslo')}")
    assert not any(map(allows, ["Sunny.", call("Oslo").replace("city", "town"), f"{call('Oslo')}\n{call('Rome')}"]))


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "f"}}])
def test_only_a_strict_tool_is_refused_for_its_schema(choice):
    class Arguments(pydantic.BaseModel):
        tags: set[str]
        path: pathlib.Path
        url: pydantic.HttpUrl
        data: bytes
        key: pydantic.UUID4
        step: float = pydantic.Field(multiple_of=0.5)
        code: str = pydantic.Field(pattern="^a", max_length=8)
        days: int = pydantic.Field(le=9)

    def call_with(**changes):
        arguments = {"tags": ["a"], "path": "a/b", "url": "https://a.b/", "data": "x", "step": 1.5, "code": "ab"}
        arguments |= {"key": "0f8fad5b-d9cb-469f-a165-70867728950e", "days": 3, **changes}
        return f"<tool_call>\n{json.dumps({'name': 'f', 'arguments': arguments})}\n</tool_call>"

    function = {"name": "f", "parameters": Arguments.model_json_schema()}
    answer = chat("Hi.", tools=[{"type": "function", "function": function}], tool_choice=choice)
    allows = constraint_of(answer)
    assert allows(call_with())
    for wrong in ({"days": 10}, {"tags": [1]}, {"path": 1}, {"step": "x"}, {"code": "b"}):
        assert not allows(call_with(**wrong)), wrong
    assert not allows(call_with().replace('"f"', '"g"'))
    error = chat("Hi.", tools=[{"type": "function", "function": function | {"strict": True}}], tool_choice=choice).error
    assert error["code"] == 400
    assert "'f'" in error["message"] and "cannot enforce `maxLength`" in error["message"]
