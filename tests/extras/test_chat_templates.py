"""`to_chat_template()` through each chat template of `trl` that writes calls, and back through the parser."""

import contextlib
import json
import os
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from reasoning_parsers import Message, ParserManager, ToolCall

FOLDER = distribution("trl").locate_file("trl/chat_templates")
TEMPLATES = {path.stem: text for path in sorted(FOLDER.glob("*.jinja")) if "tool_calls" in (text := path.read_text())}

# The parsers of a template, by the first pattern that its name begins with.
PARSERS = {
    "deepseek_r1": ("deepseek_r1", "deepseek_v3"),
    "deepseekv3_v[56]": ("deepseek_v3", "deepseek_v31"),
    "deepseekv3": ("deepseek_v3", "deepseek_v3"),
    "deepseekv4_1": ("deepseek_v41", "deepseek_v41"),
    "(diffusion_)?gemma": ("gemma4", "gemma4"),
    "glm4moe": ("glm45", "glm45"),
    "glm": ("glm47", "glm47"),
    "gptoss": ("gpt-oss", "gpt-oss"),
    "inkling": ("inkling", "inkling"),
    "laguna": ("poolside_v1", "poolside_v1"),
    "lfm2": ("qwen3", "lfm2"),
    "llama3": (None, "llama3_json"),
    "mistral": ("mistral", "mistral"),
    "muse_glimmer": ("muse_glimmer", "muse_glimmer"),
    "muse": ("muse", "muse"),
    "nemotron": ("nemotron_v3", "qwen3_coder"),
    "olmo3": (None, "olmo3"),
    "qwen3_([568]|coder)": ("qwen3", "qwen3_coder"),
    "qwen": ("qwen3", "hermes"),
}
# The templates that take no call in this form, and the messages for which a family's templates have no place.
UNFIT = {
    **dict.fromkeys(
        ["deepseekv3", "deepseekv3_v2", "deepseekv3_v4", "deepseekv3_v5", "deepseekv3_v6"],
        "it wants arguments as JSON text",
    ),
    **dict.fromkeys(
        [name for name in TEMPLATES if name.startswith(("deepseek_r1_distill", "deepseekv3_v3"))],
        "it writes calls only where the content is None",
    ),
    "mistral_v2": "it writes no calls",
}
CANNOT_HOLD = {
    ("gptoss", "two calls"): "it writes only the first",
    ("gptoss", "all three"): "it refuses content and reasoning together beside a call",
    ("llama3_1", "two calls"): "it refuses them",
    ("llama3_2", "two calls"): "it refuses them",
    ("llama3_1", "all three"): "it drops content beside a call",
    ("llama3_2", "all three"): "it drops content beside a call",
    ("muse_glimmer", "all three"): "it drops content beside a call",
}

PROPERTIES = {
    "city": {"type": "string", "description": "Where."},
    "days": {"type": "integer", "description": "How long."},
    "tags": {"type": "array", "items": {"type": "string"}, "description": "What."},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "forecast", "description": "The weather.", "parameters": SCHEMA}}]
CALLS = [
    ToolCall("a1b2c3d4e", "forecast", '{"city": "Kraków", "days": 2, "tags": ["rain", "wind"]}'),
    ToolCall("f5g6h7i8j", "forecast", '{"city": "Oslo"}'),
]
REASONING, ANSWER = "I should look that up.", "Mild, with some rain."
MESSAGES = {
    "an answer": Message(content=ANSWER),
    "reasoning and an answer": Message(reasoning=REASONING, content=ANSWER),
    "a call": Message(tool_calls=CALLS[:1]),
    "reasoning and a call": Message(reasoning=REASONING, tool_calls=CALLS[:1]),
    "two calls": Message(tool_calls=CALLS),
    "all three": Message(reasoning=REASONING, content=ANSWER, tool_calls=CALLS[:1]),
}


def render(name, turn=None):
    chat = [{"role": "user", "content": "How is the weather?"}, *([turn] if turn else [])]
    variables = {"tools": TOOLS, "bos_token": "", "eos_token": "", "add_generation_prompt": turn is None}
    return render_jinja_template([chat], chat_template=TEMPLATES[name], **variables)[0][0]


def there_and_back(name, message):
    """The turn as the template writes it, and as that is parsed."""
    text = render(name, message.to_chat_template())
    prompt = os.path.commonprefix([render(name), text])  # noqa: RUF071 (these are texts, not paths)
    names = next(names for pattern, names in PARSERS.items() if re.match(pattern, name))
    output = text.removeprefix(prompt)
    return output, ParserManager.get_parser(*names)(tools=TOOLS, prompt=prompt).parse(output)


def fields(message):
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls if call.complete]
    return message.reasoning, message.content.strip(), calls


@pytest.mark.parametrize("name", sorted(TEMPLATES.keys() - UNFIT.keys()))
def test_a_message_goes_through_the_template_and_parses_back(name):
    for title, message in MESSAGES.items():
        if not any(name.startswith(family) and title == lost for family, lost in CANNOT_HOLD):
            output, read = there_and_back(name, message)
            # Some models do not reason, and some templates keep reasoning only beside a call.
            reasoning = message.reasoning if REASONING in output else ""
            assert fields(read) == (reasoning, *fields(message)[1:]), title


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "gemma4", "glm4_7", "lfm2_2_5", "mistral_large_4", "muse_spark"])
def test_a_template_finds_the_reasoning_under_its_own_key(name):
    assert there_and_back(name, MESSAGES["reasoning and a call"])[1].reasoning == REASONING


@pytest.mark.parametrize(("name", "title"), [*((name, "a call") for name in UNFIT), *CANNOT_HOLD])
def test_each_exception_is_still_one(name, title):
    with contextlib.suppress(TypeError, TemplateError):
        assert fields(there_and_back(name, MESSAGES[title])[1]) != fields(MESSAGES[title])


def test_the_page_counts_the_templates():
    page = (Path(__file__).parents[2] / "docs" / "rollouts.md").read_text(encoding="utf-8")
    assert f"Of the {len(TEMPLATES)} chat templates" in page
    assert f"that mention calls, {len(TEMPLATES) - len(UNFIT)} render" in page
