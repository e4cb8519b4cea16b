"""`detect --draft`, on made-up formats. Each draft must read calls that were not among the probes it came from."""

import json

import pytest
from otter import run, saved
from template_kit import RenderedHere

from reasoning_parsers import Grammar, Parser, registry
from reasoning_parsers.detection import sandbox

NAME, ARGS, ID = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}", "{{ call.id }}"
VALUE, JSON = "{{ value if value is string else value | tojson }}", "{{ value | tojson }}"
TYPE = "{{ 'string' if value is string else 'integer' if value is number else 'other' }}"


def each(argument, separator=""):
    between = "{{ '' if loop.last else " + json.dumps(separator) + " }}"
    return (
        "{% for key, value in call.function.arguments.items() %}{{ '' }}" + argument + between + "{% endfor %}{{ '' }}"
    )


def template(call, wrapper=("", ""), separator="", thought=("<mull>", "</mull>"), answer=("", ""), opening=""):
    def around(markers, text):
        return "{{ '' }}" + markers[0] + text + markers[1] + "{{ '' }}"

    calls = "{% for call in m.tool_calls %}{{ '' }}" + call
    calls += "{{ '' if loop.last else " + json.dumps(separator) + " }}{% endfor %}{{ '' }}"
    return (
        "{% for m in messages %}<|{{ m.role }}|>"
        "{% if m.reasoning_content %}" + around(thought, "{{ m.reasoning_content }}") + "{% endif %}"
        "{% if m.role == 'user' %}{{ m.content }}{% elif m.content %}"
        + around(answer, "{{ m.content }}")
        + "{% endif %}"
        "{% if m.tool_calls %}" + around(wrapper, calls) + "{% endif %}<|over|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>" + opening + "{% endif %}"
    )


FORMATS = {
    "a record": template(f'<do>{{"tool": "{NAME}", "input": {ARGS}}}</do>'),
    "a record with the name last": template(f'<do>{{"with": {ARGS}, "ref": "{ID}", "use": "{NAME}"}}</do>'),
    "a record in an object": template(f'<do>{{"function": {{"name": "{NAME}", "arguments": {ARGS}}}}}</do>'),
    "a list of records": template(f'{{"fn": "{NAME}", "kw": {ARGS}}}', ("CALLS: [", "]"), ", "),
    "a bare record": template(f'{{"fn": "{NAME}", "kw": {ARGS}}}', separator="\n"),
    "a fence": template(f"```call {NAME}\n{ARGS}\n```\n"),
    "lines": template(f"\nTOOL: {NAME}\nINPUT: {ARGS}", thought=("Thinking:\n", "\nReply:\n")),
    "an id and a number": template(f"<act n={{{{ loop.index }}}} id={ID}>{NAME}<with>{ARGS}</act>"),
    "the name again": template(f"<run {NAME}>{ARGS}</run {NAME}>", answer=("<say>", "</say>")),
    "brackets": template(f"[[CALL {NAME}]]{ARGS}[[END]]", thought=("[[PLAN]]", "[[/PLAN]]")),
    "other scripts": template(f"⟦调用⟧{NAME}⟦参数⟧{ARGS}⟦完⟧", thought=("⟦想⟧", "⟦/想⟧")),
    "the grammar's own signs": template(f'$call \\"{NAME}\\" # {ARGS} $end', thought=("$(\x1b", ")$\x1b")),
    "tags": template(f"<use {NAME}>\n" + each(f"<set {{{{ key }}}}>\n{VALUE}\n</set>\n") + "</use>\n"),
    "keys as tags": template(f"<fn {NAME}>" + each(f"<{{{{ key }}}}>{VALUE}</{{{{ key }}}}>") + "</fn>"),
    "types": template(f"<fn {NAME}>" + each(f'<p k="{{{{ key }}}}" t="{TYPE}">{VALUE}</p>') + "</fn>"),
    "values as JSON": template(f"<fn>{NAME}" + each(f"<k>{{{{ key }}}}<v>{JSON}</v>") + "</fn>", ("<all>", "</all>")),
    "Python": template(f"{NAME}(" + each(f"{{{{ key }}}}={JSON}", ", ") + ")", ("<py>\n", "\n</py>"), "\n"),
    "semicolons": template(f"@@{NAME}(" + each(f"{{{{ key }}}}: {JSON}", "; ") + ")"),
    "a sign between all": template(f"<go>{NAME}" + each(f"<|>{{{{ key }}}}<:>{VALUE}") + "</go>"),
}
CALLS = [
    ("book", {"to": "São Paulo", "seats": 2, "quiet": True, "stops": ["Rio"]}),
    ("ping", {}),
    ("mail", {"body": "Dear Ann,\nsee you."}),
]
TYPES = {str: "string", int: "integer", bool: "boolean", list: "array"}
TOOLS = [
    {"name": name, "parameters": {"properties": {key: {"type": TYPES[type(value)]} for key, value in given.items()}}}
    for name, given in CALLS
]


@pytest.fixture(autouse=True)
def quick_and_without_built_ins(monkeypatch):
    monkeypatch.setattr(sandbox, "render_all", RenderedHere)
    monkeypatch.setattr(registry, "built_in", lambda family: pytest.fail("a draft must not use a built-in grammar"))


def drafted(tmp_path, text, status=0):
    return run("detect", "--draft", saved(tmp_path / "a.jinja", text), status=status)


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
def test_a_draft_reads_other_calls_back(tmp_path, text):
    draft = drafted(tmp_path, text).stdout
    calls = [{"id": f"id{n}", "function": {"name": name, "arguments": given}} for n, (name, given) in enumerate(CALLS)]
    turn = {"role": "assistant", "content": "", "reasoning_content": "First, a seat.", "tool_calls": calls}
    output = sandbox.render_here(text, {"messages": [turn]}).removeprefix("<|assistant|>")
    message = Parser(Grammar(draft), tools=TOOLS).parse(output)
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == CALLS, draft
    assert (message.reasoning, message.content, message.problems) == ("First, a seat.", "", []), draft
    assert "Misread" not in draft
    assert "\x1b" not in draft


def test_a_draft_has_the_start_and_the_switch(tmp_path):
    opening = "{{ '<mull></mull>' if deep_thinking is false else '<mull>' }}"
    draft = drafted(tmp_path, template(f"<do>{NAME}{ARGS}</do>", opening=opening)).stdout
    assert draft.endswith("%starts inside\n%switch deep_thinking\n")


def test_comments_say_what_was_not_seen(tmp_path):
    text = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    draft = drafted(tmp_path, text + "{{ '<|assistant|><mull>' if add_generation_prompt }}").stdout
    assert 'thought = "<mull>" REASONING "</mull>"' in draft
    for gap in ("an end token", "reasoning, so `thought` is a guess", "a call"):
        assert f"# Not seen: {gap}" in draft
    assert "it shows no reasoning and no call" in drafted(tmp_path, text, status=1).stderr


@pytest.mark.parametrize(
    "call",
    [f"<do>{ARGS}<by>{NAME}</do>", f"<call {NAME}" + each(f" {{{{ key }}}}={JSON}") + " />"],
    ids=["the name last", "only a space before a key"],
)
def test_calls_that_no_grammar_can_state_fail_the_command(tmp_path, call):
    result = drafted(tmp_path, template(call), status=1)
    assert "# Misread: a call;" in result.stdout
    assert "the draft misreads a call" in result.stderr
