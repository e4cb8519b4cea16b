"""Rules 27 to 29: drafts in reasoning, examples in code, and content that looks like a call."""

import functools
import json

import pytest
from toy_tokenizers import detokenize, encode, essence, streamed, with_markers

from reasoning_parsers import (
    DelegatingParser,
    Grammar,
    Message,
    Parser,
    ParserManager,
    ReasoningParserManager,
    ToolCall,
)
from reasoning_parsers.parser import before_tool_stage

TOOLS = [{"name": "run", "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}}}]
THOUGHT = 'thought = "<think>" REASONING "</think>"\n'
OWN = 'call = "<do>" NAME ("<k>" KEY "<v>" VALUE "</v>")* "</do>"'
GRAMMARS = {
    "json": Grammar("use qwen3"),
    "tagged": Grammar(f"use qwen3_coder\n{THOUGHT}"),
    "pythonic": Grammar(f"use lfm2\n{THOUGHT}"),
    "no closer": Grammar(f'{THOUGHT}call = "[CALL]" NAME "[ARGS]" ARGS'),
    "a user's": Grammar(THOUGHT + OWN),
}
QUOTED, UNCLOSED, UNPARSED = "quoted_call", "unclosed_reasoning", "unparsed_call"

every_kind = pytest.mark.parametrize("kind", GRAMMARS)


@functools.cache
def call(kind, cmd):
    message = Message(tool_calls=[ToolCall("", "run", json.dumps({"cmd": cmd}))])
    return ParserManager.get_parser(None, GRAMMARS[kind])(tools=TOOLS).render(message).strip()


def filled(kind, text):
    return text.replace("RM", call(kind, "rm")).replace("LS", call(kind, "ls"))


def read(new_parser, text):
    """The result, which must be the same by character as whole. A call is its command, or None if incomplete."""
    message = new_parser().parse(text)
    assert essence(streamed(new_parser(), [(character, ()) for character in text])) == essence(message)
    commands = [json.loads(call.arguments)["cmd"] if call.complete else None for call in message.tool_calls]
    return message.reasoning, message.content, commands, [problem.code for problem in message.problems]


def parser_of(grammar, **options):
    return functools.partial(Parser, grammar, **{"tools": TOOLS, **options})


DRAFTS = {
    "<think>Look.RM": ("Look.", "", ["rm"], []),
    "<think>Look.RM</think>\n": ("Look.", "", ["rm"], []),
    "<think>Look.RM\nLS\n</think>": ("Look.", "", ["rm", "ls"], []),
    "<think>Maybe RM but no.</think>Which?": ("Maybe RM but no.", "Which?", [], [QUOTED]),
    "<think>Try RM</think>Which?": ("Try RM", "Which?", [], [QUOTED]),
    "<think>Try RM Good.</think>LS": ("Try RM Good.", "", ["ls"], [QUOTED]),
    "<think>Try RM</think>LS": ("Try RM", "", ["ls"], [QUOTED]),
    "<think>Try RM or rather LS": ("Try RM or rather", "", ["ls"], [QUOTED]),
    "<think>Try RM and th": ("Try RM and th", "", [], [QUOTED, UNCLOSED]),
    "<think>RM\nDone.": ("", "Done.", ["rm"], []),
}
EXAMPLES = {
    "So:\n```xml\nRM\n```\nSee?": ("", "So:\n```xml\nRM\n```\nSee?", [], [QUOTED]),
    "```\nRM\n```": ("", "```\nRM\n```", [], [QUOTED]),
    "- So:\n      ~~~\nRM\n      ~~~\nLS": ("", "- So:\n      ~~~\nRM\n      ~~~", ["ls"], [QUOTED]),
    "````\n```\nRM\n```\nRM\n````": ("", "````\n```\nRM\n```\nRM\n````", [], [QUOTED, QUOTED]),
    "Write `RM` so.\nLS\nDone.": ("", "Write `RM` so.\n\nDone.", ["ls"], [QUOTED]),
    "Write `` ` RM ``.": ("", "Write `` ` RM ``.", [], [QUOTED]),
    "So far:\n```sh\nmake\nRM\nLS": ("", "So far:\n```sh\nmake", ["rm", "ls"], []),
    "A ` b\n\nRM Done.": ("", "A ` b\n\n Done.", ["rm"], []),
    "A \\` b RM Done.": ("", "A \\` b  Done.", ["rm"], []),
    "<think>```\nx</think>RM\nDone.": ("```\nx", "Done.", ["rm"], []),
    "<think>Cut at `</think>` first.</think>LS": ("Cut at `</think>` first.", "", ["ls"], []),
    "<think>Use `ls`</think>`ls` lists.": ("Use `ls`", "`ls` lists.", [], []),
    "<think>a</think>Cut at `</think>`.": ("a", "Cut at `</think>`.", [], []),
    "<think>```\n</think>\n```": ("```", "```", [], []),
}


@every_kind
@pytest.mark.parametrize("output", DRAFTS | EXAMPLES)
def test_a_call_counts_only_where_it_is_neither_draft_nor_example(kind, output):
    reasoning, content, *rest = (DRAFTS | EXAMPLES)[output]
    text, grammar = filled(kind, output), GRAMMARS[kind]
    assert read(parser_of(grammar), text) == (filled(kind, reasoning), filled(kind, content), *rest)
    tokenizer = with_markers(grammar)
    by_token = streamed(Parser(grammar, tokenizer, TOOLS), detokenize(tokenizer, encode(tokenizer, text)))
    assert essence(by_token) == essence(Parser(grammar, tools=TOOLS).parse(text))


@every_kind
def test_an_unfinished_draft_does_not_swallow_the_real_call(kind):
    draft = "Try " + call(kind, "rm").partition("rm")[0] + "r... no."
    text = f"<think>{draft}</think>{call(kind, 'ls')}"
    assert read(parser_of(GRAMMARS[kind]), text) == (draft, "", ["ls"], [QUOTED])


@every_kind
@pytest.mark.parametrize("before", ["<think>Look.", "```\nx\n", "So."])
def test_backticks_and_closers_in_arguments_are_data(kind, before):
    value = "a`b\n```\n</think>c"
    assert read(parser_of(GRAMMARS[kind]), before + call(kind, value) + call(kind, "ls"))[2:] == ([value, "ls"], [])


@pytest.mark.parametrize("kind", ["json", "tagged", "pythonic"])
@pytest.mark.parametrize(("prefill", "commands"), [("<think>Maybe", []), ("So:\n```\n", []), ("<think>", ["rm"])])
def test_reasoning_and_code_that_the_prompt_has_begun_count(kind, prefill, commands):
    new_parser = parser_of(GRAMMARS[kind], prompt=f"<|im_start|>assistant\n{prefill}")
    assert read(new_parser, call(kind, "rm") + "\n``` no.")[2] == commands


def test_end_tokens_may_follow_a_call_that_counts():
    for output in ("<think>Look.RM</think><|im_end|>\n", "```\nRM<|im_end|>"):
        assert read(parser_of("qwen3"), filled("json", output))[2:] == (["rm"], [])


def test_under_resumes_a_call_in_reasoning_is_no_draft_but_may_be_an_example():
    new_parser = parser_of(Grammar(f'thought = "<think>" REASONING ("</think>" | &calls)\n{OWN}\n%resumes'))
    assert read(new_parser, filled("a user's", "<think>a RM b</think>c"))[1:] == ("c", ["rm"], [])
    assert read(new_parser, filled("a user's", "<think>a `RM` b</think>c"))[1:] == ("c", [], [QUOTED])


def test_in_a_format_of_messages_code_ends_with_its_message():
    header = "<|end|><|start|>assistant<|channel|>"
    text = (
        f'<|channel|>analysis<|message|>a `<|end|>` b\n```{header}commentary to=functions.run<|message|>{{"cmd": "ls"}}'
    )
    text += "<|call|><|start|>assistant<|channel|>final<|message|>Done."
    assert read(parser_of("gpt-oss"), text) == ("a `<|end|>` b\n```", "Done.", ["ls"], [])


RECORD = '{"name": "run", "arguments": {"cmd": "ls"}}'


@pytest.mark.parametrize(
    ("content", "is_reported"),
    [
        ("<tool_call>what</tool_call>", True),
        ("I use <tool_call> to call run.", True),
        ("<tool_call></tool_call> is empty.", False),
        ("I use <tool_call> in a rerun.", False),
        ("`<tool_call>` and `</tool_call>` wrap run.", False),
        ("```\n<tool_call>run</tool_call>\n```", False),
        (RECORD, True),
        (f"[{RECORD}, {RECORD}]", True),
        (f"```json\n{RECORD}\n```", True),
        (f"<tools>\n{RECORD}\n</tools>", True),
        (f'<call kind="x">{RECORD}</call>', True),
        ('{"type": "function", "function": {"name": "run", "arguments": "{}"}}', True),
        (RECORD.replace("run", "walk"), False),
        (f"{RECORD} is a record.", False),
        ('{"name": "run", "description": "Runs.", "parameters": {}}', False),
        ('{"name": "run", "miles": 3}', False),
    ],
)
def test_content_that_looks_like_a_call_is_reported(content, is_reported):
    assert read(parser_of("hermes"), content) == ("", content, [], [UNPARSED] * is_reported)
    assert read(parser_of("hermes", tool_choice="none"), content) == ("", content, [], [])


@pytest.mark.parametrize(
    ("output", "content", "problems"),
    [
        ("Done.</parameter>\n</function>\n</tool_call>\n", "Done.", ["malformed_call"]),
        ("Done.</function></tool_call><|im_end|>", "Done.", ["malformed_call"]),
        ("No `<tool_call>`.</function></tool_call>", "No `<tool_call>`.", ["malformed_call"]),
        ("Done.</tool_call>", None, []),
        ("Done.</function></tool_call> Yes.", None, []),
        ("So <parameter=cmd>ls</parameter></function></tool_call>", None, [UNPARSED]),
    ],
)
def test_closers_that_end_the_output_are_markup_where_they_close_nothing(output, content, problems):
    assert read(parser_of("qwen3_coder"), output) == ("", content or output, [], problems)


# Where one parser splits reasoning off, and another reads the calls in its content


def two_stages(kind):
    reasoner = ReasoningParserManager.get_reasoning_parser("qwen3")
    return functools.partial(DelegatingParser, reasoner, GRAMMARS[kind], tools=TOOLS)


@pytest.mark.parametrize("kind", ["json", "tagged"])
@pytest.mark.parametrize("output", DRAFTS | EXAMPLES)
def test_two_stages_run_the_calls_that_one_parser_does(kind, output):
    reasoning, content, commands, _ = (DRAFTS | EXAMPLES)[output]
    assert read(two_stages(kind), filled(kind, output))[:3] == (
        filled(kind, reasoning),
        filled(kind, content),
        commands,
    )


@pytest.mark.parametrize(
    ("output", "reasoning", "commands"),
    [
        ("<think>Use <tool_call> tags.</think>LS", "Use <tool_call> tags.", ["ls"]),
        ("<think>Use <tool_call> tags.\nLS", "Use <tool_call> tags.", ["ls"]),
        ("<think>Use <tool_call> and `</think>`.</think>So.", "Use <tool_call> and `</think>`.", []),
    ],
)
def test_a_mention_does_not_reach_the_second_stage(output, reasoning, commands):
    assert read(two_stages("tagged"), filled("tagged", output))[::2] == (reasoning, commands)


def test_with_no_tool_parser_an_opener_ends_reasoning_unless_a_tool_stage_follows():
    text, alone = filled("json", "<think>Maybe RM but no.</think>"), ParserManager.get_parser("qwen3", None)
    assert alone().parse(text).reasoning == "Maybe"
    assert before_tool_stage(alone()).parse(text).reasoning == filled("json", "Maybe RM but no.")


@pytest.mark.parametrize(
    ("kind", "output", "has_ended", "is_live_end"),
    [
        ("json", "<think>Look.RM", True, True),
        ("json", "<think>Look.RM but", False, True),
        ("json", "<think>Look.RM but no.</think>", True, True),
        ("json", "<think>Cut at `</think>` and", False, True),
        ("tagged", "<think>Look.RM", False, False),
        ("tagged", "<think>Look.RM</think>", True, True),
    ],
)
def test_is_reasoning_end_knows_a_draft_and_the_live_gate_follows_the_grammar(kind, output, has_ended, is_live_end):
    tokenizer = with_markers(GRAMMARS[kind])
    parser, ids = Parser(GRAMMARS[kind], tokenizer, TOOLS), encode(tokenizer, filled(kind, output))
    assert (parser.is_reasoning_end(ids), parser.is_reasoning_end_streaming(ids, ids)) == (has_ended, is_live_end)


@pytest.mark.parametrize("span", ["`</think>`", "` </think> `"])
def test_a_quoted_closer_does_not_end_a_draft_that_was_left_unfinished(span):
    reasoning = f'Try <tool_call>{{"name": "run", "arguments": {{"cmd": ? and {span} ends it.'
    assert read(parser_of("qwen3"), f"<think>{reasoning}</think>Hi") == (reasoning, "Hi", [], [QUOTED])


def test_an_unfinished_draft_ends_at_a_closer_that_the_next_call_follows_directly():
    draft = 'x[TOOL_CALLS]run[ARGS]{"cmd":,}'
    text = f'[THINK]{draft}[/THINK][TOOL_CALLS]run[ARGS]{{"cmd": "ls"}}'
    assert read(parser_of("mistral"), text) == (draft, "", ["ls"], [QUOTED])
