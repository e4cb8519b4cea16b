"""For each name that vLLM has too: what vLLM reads from our class, beside what it reads from its own."""

import re

import pytest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm_kit import WEATHER, encode, smollm3, toy_tokenizer

from reasoning_parsers import Message, Parser, ToolCall
from reasoning_parsers.grammar.alternatives import as_written
from reasoning_parsers.grammar.expressions import written
from reasoning_parsers.parser import request_format

MANAGERS = {"reasoning": ReasoningParserManager, "tool": ToolParserManager}
# vLLM's read their format from a checkpoint's `response_template`, so there is nothing of their own to compare.
FROM_THE_CHECKPOINT = {"hf", "beam"}
NAMES = [
    (kind, name)
    for kind, manager in MANAGERS.items()
    for name in manager.list_registered()
    if f"rp_{name}" in manager.list_registered() and name not in FROM_THE_CHECKPOINT
]
NO_OWN_EXTRACTION = {"cohere_command3", "cohere_command4", "openai"}  # another class of vLLM's reads their calls
SWITCHES = {
    "default": {},
    "on": {"enable_thinking": True, "thinking": True},
    "off": {"enable_thinking": False, "thinking": False},
}


def new_request(**body):
    return ChatCompletionRequest(model="m", messages=[{"role": "user", "content": "Hi."}], **body)


def adjustments(parser, **body):
    request = parser.adjust_request(new_request(**body))
    return {
        "stop": request.stop or [],
        "stop_token_ids": request.stop_token_ids or [],
        "skip_special_tokens": request.skip_special_tokens,
    }


def read_from_reasoning(cls, name, tokenizer):
    parser = cls(tokenizer, chat_template_kwargs=SWITCHES["on"])
    header = request_format(Parser(name)).format.header
    prompt = encode("Hi." + (written(as_written(header)) if header else ""), tokenizer)
    found = {
        "markers": (parser.reasoning_start_str, parser.reasoning_end_str),
        "end tokens": sorted(tokenizer.convert_ids_to_tokens(list(parser.reasoning_end_token_ids))),
        "implicit ends": sorted(tokenizer.convert_ids_to_tokens(list(parser.implicit_reasoning_end_token_ids))),
        **adjustments(parser),
    }
    for label, kwargs in SWITCHES.items():
        found[f"ended at the header, {label}"] = cls(tokenizer, chat_template_kwargs=kwargs).is_reasoning_end(prompt)
    return found


def form_of_id(parser, name, request):
    message = Message(tool_calls=[ToolCall("", "weather", '{"city": "Oslo"}')])
    [call] = parser.extract_tool_calls(Parser(name, parser.model_tokenizer).render(message), request).tool_calls
    return re.sub(r"[0-9A-Za-z]{9,}$", "…", call.id)


def read_from_tool(cls, name, tokenizer):
    request = new_request(tools=WEATHER, tool_choice="auto")
    return {
        "forces bare JSON": cls.supports_required_and_named,
        "strict level": cls.default_tool_strict_level.name,
        "call ids": None if name in NO_OWN_EXTRACTION else form_of_id(cls(tokenizer, request.tools), name, request),
        **adjustments(cls(tokenizer, request.tools), tools=WEATHER, tool_choice="auto"),
    }


def differences(kind, name):
    """Each thing that differs, as (vLLM's, ours)."""
    read = read_from_reasoning if kind == "reasoning" else read_from_tool
    load = getattr(MANAGERS[kind], f"get_{kind}_parser")
    tokenizer = smollm3() if name == "olmo3" else toy_tokenizer(name)  # vLLM's looks up pieces of a real vocabulary
    own, ours = (read(load(spelling), name, tokenizer) for spelling in (name, f"rp_{name}"))
    return {key: (own[key], ours[key]) for key in own if own[key] != ours[key]}


def is_general(key, own, ours):
    """Whether a difference is one that any name may have. docs/vllm.md lists these."""
    if key == "markers":  # ours also allow a thinking budget
        return own == (None, None)
    if key in ("end tokens", "implicit ends"):  # ours also know other spellings, and vLLM's often give none
        return set(own) < set(ours)
    return (key, own, ours) in (
        ("skip_special_tokens", None, False),  # in this tokenizer the markers are special
        ("forces bare JSON", True, False),  # we force the model's own format
        ("call ids", "chatcmpl-tool-…", "call_…"),
    )


def at_the_header(*labels, own=True):
    return {f"ended at the header, {label}": (own, False) for label in labels}


PARTICULAR = {
    # Their templates close reasoning in the prompt where it is off. After a bare header the model may still reason.
    ("reasoning", "deepseek_v3"): at_the_header("default"),
    ("reasoning", "hy_v3"): at_the_header(*SWITCHES),
    ("reasoning", "poolside_v1"): at_the_header("default"),
    # vLLM's never wait for reasoning, since their own grammars cover the whole turn. Ours does so by the same means.
    ("reasoning", "openai_gptoss"): at_the_header(*SWITCHES),
    ("reasoning", "ripple"): {
        **at_the_header(*SWITCHES),
        "markers": (("<think>\n", "</think>\n"), ("<think>", "</think>")),  # ours have no layout
    },
    ("reasoning", "granite"): at_the_header(*SWITCHES, own=None),  # vLLM's does not answer
    # Our openers are all that the model writes before its reasoning.
    ("reasoning", "gemma4"): {"markers": (("<|channel>", "<channel|>"), ("<|channel>thought", "<channel|>"))},
    ("reasoning", "inkling"): {
        "markers": (
            ("<|content_thinking|>", "<|end_message|>"),
            ("<|message_model|><|content_thinking|>", "<|end_message|>"),
        )
    },
    # vLLM's counts the turn's end token, after which nothing is left to constrain. Ours counts a call's opener.
    ("reasoning", "plamo3"): {
        "end tokens": (
            ["<|plamo:end_think:plamo|>", "<|plamo:tag|>"],
            ["<|plamo:begin_tool_requests:plamo|>", "<|plamo:end_think:plamo|>"],
        ),
        "implicit ends": (["<|plamo:tag|>"], ["<|plamo:begin_tool_requests:plamo|>"]),
    },
    # We read slips in the markup, so a request that asks for no constraint does not pay for one.
    ("tool", "glm45"): {"strict level": ("FUNCTION", "AUTO")},
    ("tool", "glm47"): {"strict level": ("FUNCTION", "AUTO")},
    ("tool", "xlam"): {"call ids": ("call_0_…", "call_…")},  # no template reads the index
}


@pytest.mark.parametrize(("kind", "name"), NAMES)
def test_each_difference_from_vllms_own_class_is_deliberate(kind, name):
    found = {key: pair for key, pair in differences(kind, name).items() if not is_general(key, *pair)}
    assert found == PARTICULAR.get((kind, name), {})


def test_every_name_of_vllms_is_one_of_ours():
    for manager in MANAGERS.values():
        names = set(manager.list_registered())
        assert [name for name in names if not name.startswith("rp_") and f"rp_{name}" not in names] == []
