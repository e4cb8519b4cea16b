"""The entry point: what it offers, and that it harms no server that does not select us."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import vllm
from vllm.config import StructuredOutputsConfig
from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionStreamResponse
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.tool_parsers import ToolParserManager
from vllm_kit import smollm3

import reasoning_parsers

adapter = importlib.import_module("reasoning_parsers.adapters.vllm")

FRESH_PROCESS = """
import json, sys
from vllm.reasoning import ReasoningParserManager as Reasoning
from vllm.tool_parsers import ToolParserManager as Tools
Tools.register_lazy_module("rp_xlam", "somebody.else", "Parser")
before = dict(Reasoning.lazy_parsers), dict(Tools.lazy_parsers)
from vllm.plugins import load_general_plugins
load_general_plugins()
from vllm.parser import ParserManager
found = {"kept": all(old.items() <= m.lazy_parsers.items() for old, m in zip(before, (Reasoning, Tools)))}
found["theirs"] = ParserManager.get_parser("hermes", "qwen3", True).__name__
found["loaded"] = [name for name in sys.modules if name.startswith("reasoning_parsers.adapters.vllm.")]
from vllm_kit import Chat, encode
for name in ("rp_my-model", "rp_my_model", "rp_by_hand"):
    found[name] = [[r.reasoning, r.content] for r in Chat(name, "rp_hermes").every_way(encode("<think>a|b</think>c"))]
try:
    ParserManager.get_parser(reasoning_parser_name="rp_broken")
except ValueError as error:
    found["broken"] = str(error)
print(json.dumps(found))
"""
BY_HAND = """
from reasoning_parsers import BaseThinkingReasoningParser, ReasoningParserManager

@ReasoningParserManager.register_module("by_hand")
class ByHand(BaseThinkingReasoningParser):
    start_token, end_token = "<think>", "</think>"
"""


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    files = {
        "broken.grammar": 'thought = "<a>" NOTHING "</a>"',
        "my-model.grammar": 'thought = "<think>" REASONING "|"',
        "by_hand.py": BY_HAND,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    env = {**os.environ, "REASONING_PARSERS_PLUGINS": os.pathsep.join(str(folder / name) for name in files)}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)  # the kit imports the conformance runner
    command = [sys.executable, "-c", FRESH_PROCESS]
    done = subprocess.run(command, env=env, cwd=os.path.dirname(__file__), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_entry_point_replaces_nothing_and_loads_no_parser(fresh):
    assert (fresh["kept"], fresh["theirs"], fresh["loaded"]) == (True, "_Parser", [f"{adapter.__name__}.patches"])


def test_a_users_grammar_and_class_are_offered(fresh):
    assert fresh["rp_my-model"] == fresh["rp_my_model"] == [["a", "b</think>c"]] * 4
    assert fresh["rp_by_hand"] == [["a|b", "c"]] * 4


def test_a_broken_grammar_fails_only_when_selected_and_says_where(fresh):
    assert "broken.grammar" in fresh["broken"]
    assert "NOTHING" in fresh["broken"]


@pytest.mark.parametrize(("kind", "manager"), [("reasoning", ReasoningParserManager), ("tool", ToolParserManager)])
def test_every_name_is_offered_and_loads(kind, manager):
    names = reasoning_parsers.ParserManager.list_registered(kind)
    assert "auto" in names
    for name in names:
        for spelling in (name, name.replace("_", "-"), name.replace("-", "_")):
            assert getattr(manager, f"get_{kind}_parser")(f"rp_{spelling}").rp_name == f"rp_{spelling}"


@pytest.fixture
def unloaded(monkeypatch):
    """vLLM keeps a class once it has loaded it."""
    monkeypatch.setattr(ToolParserManager, "tool_parsers", {})


def select(name):
    return ParserManager.get_parser(name, enable_auto_tools=True, tokenizer=smollm3())


@pytest.mark.parametrize("version", ["0.1.dev14301", "0.31.2", "1.0.0rc1"])
def test_a_version_number_decides_nothing(monkeypatch, unloaded, version):
    monkeypatch.setattr(vllm, "__version__", version)
    assert select("rp_hermes").__name__ == "UnifiedParser"


@pytest.mark.parametrize(
    "target",
    [
        "vllm.parser.abstract_parser.Parser.set_prompt_token_ids",
        "vllm.renderers.online_renderer.OnlineRenderer.warmup",
        "vllm.entrypoints.openai.responses.serving.split_delta",
        "vllm.entrypoints.anthropic.serving.AnthropicServingMessages.messages_full_converter",
    ],
)
def test_a_missing_target_stops_only_a_server_that_selects_us(monkeypatch, unloaded, target):
    monkeypatch.delattr(target)
    assert select("hermes")
    with pytest.raises(
        ValueError, match=rf"rp_hermes .* has no .*{target.rpartition('.')[2]}.*reasoning-parsers serve"
    ):
        select("rp_hermes")


def test_a_target_that_lacks_an_argument_is_named(monkeypatch, unloaded):
    monkeypatch.setattr("vllm.tool_parsers.ToolParser.get_structural_tag", lambda self, request: None)
    with pytest.raises(ValueError, match="get_structural_tag takes no `strict_level`"):
        select("rp_hermes")


@pytest.mark.parametrize(("ours", "theirs"), [("slots", "engine.parser_engine"), ("unified", "metrics")])
def test_a_module_that_has_moved_is_named(monkeypatch, unloaded, ours, theirs):
    monkeypatch.delitem(sys.modules, f"{adapter.__name__}.{ours}", raising=False)
    monkeypatch.delattr(adapter, ours, raising=False)
    monkeypatch.setitem(sys.modules, f"vllm.parser.{theirs}", None)
    with pytest.raises(ValueError, match=rf"rp_hermes cannot be used with vLLM .*{theirs}"):
        select("rp_hermes")


def test_the_rust_front_end_is_refused(monkeypatch, unloaded):
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    with pytest.raises(ValueError, match="Rust front end"):
        select("rp_hermes")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, True),
        ({"backend": "xgrammar"}, True),
        ({"backend": "guidance"}, False),
        ({"backend": "xgrammar", "disable_any_whitespace": True}, False),
        ({"enable_in_reasoning": True}, False),
    ],
)
def test_the_servers_back_end_decides_whether_a_whole_turn_is_constrained(settings, expected):
    renderer = OnlineRenderer.__new__(OnlineRenderer)
    renderer.parser = select("rp_hermes")
    renderer.renderer = Mock(tokenizer=None, config=Mock(structured_outputs_config=StructuredOutputsConfig(**settings)))
    renderer.chat_template = renderer.chat_template_content_format = renderer.default_chat_template_kwargs = None
    renderer.warmup()
    assert renderer.parser.constrains_whole_turns == expected


def test_the_entry_point_survives_a_vllm_without_these_registries(monkeypatch):
    logged = []
    monkeypatch.setattr(adapter._logger, "exception", lambda *args: logged.append(args))
    monkeypatch.setitem(sys.modules, "vllm.tool_parsers", None)
    adapter.register()
    assert len(logged) == 1


def test_gpt_oss_takes_only_vllms_own_names(monkeypatch):
    from vllm.parser import HarmonyParser

    for slot in ("reasoning_parser_cls", "tool_parser_cls"):  # vLLM assigns to the class itself
        monkeypatch.setattr(HarmonyParser, slot, None)
    assert ParserManager.get_parser(reasoning_parser_name="openai_gptoss", is_harmony=True) is HarmonyParser
    for tokenizer in (None, smollm3()):
        with pytest.raises(ValueError, match=r"rp_openai_gptoss cannot be used .* Harmony"):
            ParserManager.get_parser(reasoning_parser_name="rp_openai_gptoss", is_harmony=True, tokenizer=tokenizer)


def test_a_tokenizer_that_cannot_be_read_stops_the_start():
    with pytest.raises(ValueError, match="fast transformers tokenizer"):
        ParserManager.get_parser(reasoning_parser_name="rp_qwen3", tokenizer=object())


def test_reasoning_that_reopens_in_the_chunk_of_a_calls_end_does_not_cut_the_call():
    select("rp_hermes")
    first = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a": 1'}}
    rest = {"index": 0, "function": {"arguments": "2}"}}

    async def chunks():
        for delta in ({}, {"tool_calls": [first]}, {"reasoning": "Hm.", "tool_calls": [rest]}):
            yield ChatCompletionStreamResponse(model="m", choices=[{"index": 0, "delta": delta}])

    async def events():
        stream = AnthropicServingMessages.message_stream_converter(None, chunks())
        return [json.loads(event.partition("data: ")[2]).get("delta", {}) async for event in stream]

    texts = [delta.get("partial_json") or delta.get("thinking") for delta in asyncio.run(events())]
    assert list(filter(None, texts)) == ['{"a": 1', "2}", "Hm."]
