"""The parser `hf` against transformers' own `parse_response`."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS
from transformers.utils.chat_parsing import parse_response

from reasoning_parsers import Parser

OURS = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "response_templates.py")))
REAL = {model_types[0]: template for model_types, template in _RESPONSE_TEMPLATE_FALLBACKS.items()}


def both(template, prompt, text):
    """The reasoning, content and calls that transformers reads, once they are known to be ours too."""
    theirs = parse_response(text, template, prefix=prompt, tools=OURS.TOOLS)
    functions = [call["function"] for call in theirs.get("tool_calls", [])]
    reasoning = theirs.get("thinking") or theirs.get("reasoning_content", "")
    expected = reasoning, theirs.get("content", ""), [(f["name"], f["arguments"]) for f in functions]
    parser = Parser("hf", SimpleNamespace(response_template=template), tools=OURS.TOOLS, prompt=prompt)
    list(parser.stream(text))
    for message in (parser.parse(text), parser.message):
        calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
        assert (message.reasoning, message.content, calls) == expected
    return expected


@pytest.mark.parametrize("title", OURS.CASES)
def test_each_kind_of_field(title):
    template, prefill, text, expected = OURS.CASES[title]
    assert both(template, "Hi" + OURS.ANCHOR + prefill, text) == expected


CHATML = ("<|im_start|>assistant\n", "<think>\n", "\n</think>\n\n", "<|im_end|>")
# The header, the markers of reasoning, the end token and a call.
FORMATS = {
    "qwen2": (*CHATML, '\n<tool_call>\n{"name": "f", "arguments": {"n": 1, "s": "2"}}\n</tool_call>'),
    "qwen3_5": (
        *CHATML,
        "\n<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n<parameter=s>\n2\n</parameter>\n"
        "</function>\n</tool_call>",
    ),
    "gemma4": (
        *("<|turn>model\n", "<|channel>thought\n", "\n<channel|>", "<turn|>"),
        '<|tool_call>call:f{n:1,s:<|"|>2<|"|>}<tool_call|>',
    ),
}


@pytest.mark.parametrize("model_type", REAL)
@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("content", ["", "a < b"])
def test_the_templates_that_transformers_ships(model_type, count, content):
    header, opener, closer, end, call = FORMATS[model_type]
    rest, made = content + call * count + end, [("f", {"n": 1, "s": "2"})] * count
    for prefill, text, reasoning in [
        ("", rest, ""),
        ("", f"{opener}hm{closer}{rest}", "hm"),
        (opener, f"hm{closer}{rest}", "hm"),
        (opener + closer, rest, ""),
    ]:
        assert both(REAL[model_type], f"Hi{header}{prefill}", text) == (reasoning, content, made)
