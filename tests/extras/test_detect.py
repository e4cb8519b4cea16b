"""`detect`, `auto` and `check`, on chat templates. test_detect_cases.py measures detection on published ones."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import pytest
from otter import BLOCKS, FAULTS, GRAMMAR, TEMPLATE, run, saved, seeded
from template_kit import RenderedHere
from transformers import AutoTokenizer

from reasoning_parsers import InvalidRequestError, Parser, ParserManager, detect
from reasoning_parsers.detection import sandbox

SMOL = "HuggingFaceTB/SmolLM3-3B"
OUTPUT = '<think>R</think><tool_call>{"name": "f", "arguments": {}}</tool_call>'
RECORD = """'{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson + '}'"""
TAGGED = """'<tool_call>\n<function=' + call.function.name + '>\n' }}
{%- for key, value in call.function.arguments.items() %}
{{- '<parameter=' + key + '>GAP' + (value if value is string else value | tojson) + 'GAP</parameter>\n' }}
{%- endfor %}{{- '</function>\n</tool_call>'"""


def chatml(call="''", thought="''", opening="''"):
    return (
        "{%- for m in messages %}{{- '<|im_start|>' + m.role + '\n' }}"
        f"{{%- if m.reasoning_content %}}{{{{- {thought} }}}}{{%- endif %}}{{{{- m.content }}}}"
        f"{{%- for call in m.tool_calls or [] %}}{{{{- {call} }}}}{{%- endfor %}}"
        "{{- '<|im_end|>\n' }}{%- endfor %}"
        f"{{%- if add_generation_prompt %}}{{{{- '<|im_start|>assistant\n' + ({opening}) }}}}{{%- endif %}}"
    )


HERMES = f"'<tool_call>\n' + {RECORD} + '\n</tool_call>'"
THOUGHT = "'<think>\n' + m.reasoning_content + '\n</think>\n\n'"
SWITCHED = "'<think>\n\n</think>\n\n' if enable_thinking is false else "


def names(source):
    found = detect(source)
    return found.reasoning_parser, found.tool_parser


@pytest.fixture(autouse=True)
def quick(request, monkeypatch):
    if "in_the_sandbox" not in request.fixturenames:
        monkeypatch.setattr(sandbox, "render_all", RenderedHere)


@pytest.fixture
def in_the_sandbox():
    """A test that takes this renders its templates in a process with limits, as users do."""


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (chatml(HERMES), (None, "hermes")),
        (chatml(HERMES.replace(" | tojson", "")), (None, "hermes")),
        (chatml(HERMES, THOUGHT, SWITCHED + "''"), ("qwen3", "hermes")),
        (chatml(HERMES, THOUGHT, "'<think>\n'"), ("qwen3-thinking", "hermes")),
        (chatml(TAGGED.replace("GAP", "\n"), THOUGHT, SWITCHED + "'<think>\n'"), ("qwen3_5", "qwen3_coder")),
        (chatml(TAGGED.replace("GAP", "")), (None, "mimo")),
        (chatml(f"'<batch>' + {HERMES} + '</batch>'"), (None, None)),
        (TEMPLATE.replace("<|done|>", "<|end|>"), (None, None)),
    ],
    ids=["calls", "text arguments", "switch", "no switch", "tagged", "other layout", "unknown wrapper", "unknown"],
)
def test_the_names_follow_what_the_template_does(template, expected):
    assert names(template) == expected


def pythonic(value):
    arguments = "{% for k, v in call.function.arguments.items() %}{{ k }}=" + value + "{{ ', ' if not loop.last }}"
    calls = "{% for call in m.tool_calls %}{{ call.function.name }}(" + arguments + "{% endfor %})"
    return (
        "{% for m in messages %}<|header_start|>{{ m.role }}<|header_end|>{{ m.content }}{% if m.tool_calls %}["
        + calls
        + "{{ ', ' if not loop.last }}{% endfor %}]{% endif %}<|eot|>{% endfor %}"
        "{{ '<|header_start|>assistant<|header_end|>' if add_generation_prompt }}"
    )


TAUGHT = 'Write functools[{"name": [its name], "arguments": [as JSON]}, ...] to call.'
BARE_RECORDS = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% for call in m.tool_calls or [] %}{{ " + RECORD + " }}"
    "{% endfor %}<|end|>{% endfor %}<|assistant|>"
)
BY_METADATA = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.metadata }}{{ '\n' + m.content }}{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}"
)
KEEPS_A_LIST = "{%- set seen = [] %}{%- set _ = seen.append(messages[0]) -%}"


@pytest.mark.parametrize(
    ("template", "tool"),
    [
        (pythonic("{{ v }}"), "pythonic"),
        (pythonic('"{{ v }}"'), "pythonic"),
        (TAUGHT + BARE_RECORDS, "phi4_mini_json"),
        (BY_METADATA, "glm4_0414"),
        (KEEPS_A_LIST + chatml(HERMES), "hermes"),
        ("{{ 'Today is ' + today }}" + chatml(HERMES), "hermes"),
        (chatml(HERMES + " if loop.first else '<next>' + " + RECORD), None),
    ],
    ids=["no quotes", "all in quotes", "taught", "metadata", "a list", "a variable", "a second call that is unknown"],
)
def test_awkward_templates_get_a_name_that_passes_the_check_or_none(tmp_path, template, tool):
    assert names(template) == (None, tool)
    if tool:
        run("check", tool, "--examples", 1, "--chat-template", saved(tmp_path / "a.jinja", template))


def test_variables_reach_the_template(tmp_path):
    template = chatml(f"{HERMES} if style == 'json' else " + "'<batch>' + " + HERMES)
    assert (detect(template).tool_parser, detect(template, {"style": "json"}).tool_parser) == (None, "hermes")
    flags = saved(tmp_path / "a.jinja", template), "--chat-template-kwargs", '{"style": "json"}'
    assert run("detect", *flags).stdout == "--tool-call-parser hermes\n"
    run("check", "hermes", "--examples", 1, "--chat-template", *flags)
    assert "must be a JSON object" in run("detect", *flags[:2], "[1]", status=1).stderr


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_tokenizer_config_gives_its_template_and_its_end_token(tmp_path, is_listed):
    text = TEMPLATE.replace('"<|done|>\\n"', "eos_token")
    config = {"chat_template": text, "eos_token": "<|over|>"}
    if is_listed:
        config = {"chat_template": [{"name": "default", "template": text}], "eos_token": {"content": "<|over|>"}}
    path = saved(tmp_path / "tokenizer_config.json", json.dumps(config))
    assert 'end     = "<|over|>"' in run("detect", "--draft", path).output


def test_a_gguf_file_gives_its_template_and_its_end_token(tmp_path):
    writer = gguf.GGUFWriter(path := tmp_path / "a.gguf", "llama")
    with_tools = chatml(HERMES).replace("'<|im_end|>\n'", "eos_token")
    writer.add_chat_template([{"name": "default", "template": chatml()}, {"name": "tool_use", "template": with_tools}])
    writer.add_token_list(["a", "<|im_end|>"])
    writer.add_eos_token_id(1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert names(path) == (None, "hermes")
    assert 'end     = "<|im_end|>"' in run("detect", "--draft", path).stdout
    assert "ok    template: a call" in run("check", "hermes", "--model", path, "--examples", 1).stdout
    blob = path.rename(tmp_path / "sha256-0")
    assert run("detect", blob).stdout == "--tool-call-parser hermes\n"
    for data in (blob.read_bytes()[:90], b"", b"text"):
        path.write_bytes(data)
        assert "as a GGUF file" in run("detect", path, status=1).stderr


def test_real_tokenizers(smol, in_the_sandbox):
    assert names(smol) == ("qwen3", "hermes")
    assert "the prompt teaches" in detect(smol).reasons[1]
    assert len(detect(smol).reasoning_runners_up) == 3
    assert names(AutoTokenizer.from_pretrained("gpt2")) == (None, None)
    assert run("detect", SMOL).stdout == "--reasoning-parser qwen3 --tool-call-parser hermes\n"
    assert "there is no chat template" in run("detect", "gpt2", status=1).stderr


@pytest.mark.parametrize("slots", [("auto", "auto"), ("auto", "hermes"), ("qwen3", "auto")])
def test_auto_in_either_slot_renders_nothing_twice(smol, slots, monkeypatch):
    detect(smol)
    monkeypatch.setattr(sandbox, "render_all", lambda *_: pytest.fail("the result was not kept"))
    message = ParserManager.get_parser(*slots)(smol).parse(OUTPUT)
    assert (message.reasoning, message.content, [call.name for call in message.tool_calls]) == ("R", "", ["f"])


def test_auto_leaves_out_a_half_that_is_not_detected():
    tokenizer = SimpleNamespace(chat_template={"default": TEMPLATE, "tool_use": chatml(HERMES)})
    message = Parser("auto", tokenizer).parse(OUTPUT)
    assert (message.reasoning, message.content, len(message.tool_calls)) == ("", "<think>R</think>", 1)
    with pytest.raises(InvalidRequestError, match=r"neither .* no grammar reads"):
        Parser("auto", SimpleNamespace(chat_template=TEMPLATE))


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('no') }}", "TemplateError: no"),
        ("{% if %}", "TemplateSyntaxError"),
        ("{% set _ = messages.append(1) %}{{ messages.append(1) }}", "SecurityError"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "RecursionError|too much time"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "too much time"),
        ("{{ messages[0].content * 10**8 }}", "MemoryError"),
        ("{{ messages[0].content * 10**4 }}", "too much text"),
        ("x" * (sandbox.CHARACTERS + 1), "more than 1,000,000"),
        (SMOL, "does not write the user's message"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_template_gives_none_and_the_cause(template, cause, in_the_sandbox):
    assert names(template) == (None, None)
    assert re.search(cause, detect(template).reasons[0])


def test_a_template_cannot_drive_the_terminal(tmp_path):
    template = saved(tmp_path / "a.jinja", "{{ raise_exception('\x1b[2J') }}")
    for command in (("detect", template), ("check", "hermes", "--examples", 1, "--chat-template", template)):
        output = run(*command, status=1).output
        assert "\\u001b[2J" in output
        assert "\x1b" not in output


def check(tmp_path, grammar, template=TEMPLATE, status=1):
    files = saved(tmp_path / "a.grammar", grammar), "--chat-template", saved(tmp_path / "a.jinja", template)
    return run("check", *files, "--examples", 1, status=status).stdout


@pytest.mark.parametrize(
    ("fault", "probe"),
    [*zip(FAULTS, ["reasoning and an answer", "a call", "a call", "where a turn starts"], strict=True)],
)
def test_the_template_catches(tmp_path, fault, probe):
    assert f"FAIL  template: {probe}\n" in check(tmp_path, seeded(fault))


def test_the_template_catches_faults_of_the_prompt(tmp_path):
    assert "not hold the grammar's header" in check(tmp_path, GRAMMAR.replace("assistant", "model"))
    assert "is read as content" in check(tmp_path, GRAMMAR.replace('"<ponder>', '"<pondre>'))
    assert "FAIL  template: an answer\n" in check(tmp_path, GRAMMAR, TEMPLATE.replace('|>\\n<ponder>\\n"', '|>\\n"'))
    switched = chatml(HERMES, THOUGHT, SWITCHED + "'<think>\n'")
    assert '"enable_thinking": false} a turn starts outside' in check(tmp_path, "use qwen3_thinking", switched)


CUTS_HISTORY = chatml(HERMES).replace("m.content", "m.content.split('</think>')[-1]")


@pytest.mark.parametrize(
    ("markers", "template", "line"),
    [
        (
            ("<think>", "</thnik>"),
            chatml(HERMES, opening="'<think>'") + "{# </think> #}",
            "FAIL  template: the marker '</thnik>'",
        ),
        (("<mull>", "</mull>"), CUTS_HISTORY, "it has '</think>', which the grammar lacks"),
        (("<mull>", "</mull>"), chatml(HERMES), "warn  template: the marker '<mull>' is nowhere in it"),
        (("<think>", "</think>"), CUTS_HISTORY, "warn  template: the marker '<think>' is nowhere in it"),
    ],
)
def test_markers_of_reasoning_that_no_turn_shows_are_looked_for(tmp_path, markers, template, line):
    grammar = 'use hermes\nthought = "{}" REASONING "{}"'.format(*markers)
    assert line in check(tmp_path, grammar, template, status=int("warn" not in line))


def test_an_empty_block_in_the_prompt_shows_the_closer(tmp_path):
    template = chatml(HERMES, opening=SWITCHED + "''") + "{# </plan> #}"
    output = check(tmp_path, 'use qwen3\nthought = "<think>" REASONING "</plan>"', template)
    assert "'</think>' follows the opener of reasoning, and is not its closer" in output


def test_an_opener_of_calls_that_is_nowhere_gets_a_warning(tmp_path):
    assert "warn  template: the marker '<tool_call>' is nowhere" in check(tmp_path, "use hermes", chatml(), status=0)


def test_the_right_grammar_passes_on_a_template_as_it_is_saved(tmp_path):
    assert check(tmp_path, GRAMMAR, "\ufeff" + TEMPLATE.replace("\n", "\r\n"), 0).count("ok    template") == 9


def test_markers_are_held_against_the_tokens(tmp_path):
    grammar = saved(tmp_path / "a.grammar", 'use qwen3\ncall = "<|python_tag|>" NAME ARGS "</call>"')
    output = run("check", grammar, "--examples", 1, "--model", SMOL, status=1).stdout
    assert "are not one added token\n        '</call>'\nnote" in output
    assert "need skip_special_tokens=False\n        '<|python_tag|>'\nok" in output


@pytest.mark.parametrize(
    ("change", "line"),
    [
        ("", "ok    template: the prompt teaches this form of call"),
        ('call = "<toolcall>" {"name": NAME, "arguments": ARGS} "</toolcall>"', "another form of call, that of hermes"),
        ('thought = "<thnik>" REASONING "</thnik>"', "false} the prompt ends in"),
    ],
)
def test_a_template_that_writes_no_call_and_no_reasoning_still_tests_the_markers(tmp_path, change, line):
    grammar = saved(tmp_path / "a.grammar", f"use qwen3\n{change}")
    assert line in run("check", grammar, "--examples", 1, "--model", SMOL, status=int(bool(change))).stdout


def test_the_commands_of_the_page_print_what_it_shows(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True, "shell": True}
    commands = 0
    for kind, block in BLOCKS:
        if kind != "console":
            saved(tmp_path / f"otter.{kind}", block)
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", block):
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
            assert re.fullmatch("(?s:.*)".join(map(re.escape, shown.strip().split("...\n"))), done.stdout.strip()), done
            assert done.returncode == ("Error:" in shown)
            commands += 1
    assert commands == 6
