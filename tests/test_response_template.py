"""The parser `hf`, whose grammar comes from the tokenizer."""

import copy
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from response_templates import ANCHOR, CASES, JSON, NAMED, RECORDS, THINKING, TOOLS, calls, tagged, template

from reasoning_parsers import GrammarError, Parser, ParserManager
from reasoning_parsers.response_template import grammar_of


def tokenizer(given):
    return SimpleNamespace(response_template=given)


@pytest.mark.parametrize("title", CASES)
def test_each_kind_of_field_whole_and_streamed(title):
    given, prefill, text, expected = CASES[title]
    parser = Parser("hf", tokenizer(given), tools=TOOLS, prompt="Hi" + ANCHOR + prefill)
    list(parser.stream(text))
    for message in (parser.parse(text), parser.message):
        made = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
        assert (message.reasoning, message.content, made) == expected
        assert [problem.code for problem in message.problems] == (["quoted_call"] if "<run" in expected[0] else [])


def test_a_call_keeps_its_id():
    in_opener = calls(JSON, open_pattern=r"<run (?P<name>\w+)#(?P<ref>\w+)>", transform={**NAMED, "id": "{ref}"})
    in_record = calls(RECORDS, transform={"id": "{content.ref}", "function": "{content}"})
    assert Parser("hf", tokenizer(in_opener)).parse("<run f#a1>{}</run>").tool_calls[0].id == "a1"
    assert Parser("hf", tokenizer(in_record)).parse('<run>{"ref": "a1", "name": "f"}</run>').tool_calls[0].id == "a1"


def test_an_anchor_that_always_opens_reasoning_needs_no_prompt():
    given = {**CASES["an anchor that takes in the opener"][0], "start_anchor": ANCHOR + "<plan>\n"}
    assert Parser("hf", tokenizer(given)).parse("hm</plan>ok").reasoning == "hm"


@pytest.mark.parametrize("name", ["hf", "response_template"])
def test_each_half_can_be_named_alone(name):
    given, text = tokenizer(calls(JSON)), "<plan>hm</plan><run f>{}</run>"
    assert ParserManager.get_parser(name, None)(given).parse(text).content == "<run f>{}</run>"
    assert ParserManager.get_parser(None, name)(given).parse(text).content == "<plan>hm</plan>"


def test_grammars_are_cached_by_content():
    given = copy.deepcopy(template())
    first = grammar_of(tokenizer(given))
    assert grammar_of(tokenizer(copy.deepcopy(given))) is first
    given["fields"]["thinking"]["open"] = "<idea>"
    assert Parser("hf", tokenizer(given)).parse("<idea>hm</plan>").reasoning == "hm"


def test_transformers_is_not_imported():
    script = "import sys, reasoning_parsers.response_template; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("given", [SimpleNamespace(), tokenizer(None)])
def test_a_tokenizer_with_no_template_gets_a_message(given):
    with pytest.raises(GrammarError, match="needs a tokenizer with a response_template"):
        grammar_of(given)


def opener(pattern):
    return template(thinking={"open_pattern": pattern, "close": "</plan>"})


REFUSED = [
    ("a text", "top level", "not an object"),
    ({**template(), "version": 2}, "top level", "version 2"),
    ({**template(), "later": 1}, "top level", "'later'"),
    ({**template(), "defaults": {"content": "none"}}, "top level", "a default for 'content'"),
    ({**template(), "defaults": {"role": "x" * 100_000}}, "top level", "characters"),
    (template(thinking=None), "top level", "no field for reasoning or calls"),
    (template(reasoning_content=THINKING), "top level", "two fields for reasoning"),
    ({"fields": {"thinking": THINKING}}, "start_anchor", "no start anchor"),
    ({"start_anchor_pattern": "(?=.*?a)", "fields": {"thinking": THINKING}}, "start_anchor", "look-around"),
    (template(score={"open": "<score>"}), "'score'", "fields other than"),
    (template(content={"content": "json"}), "'content'", "content parser 'json'"),
    (template(content={"transform": ["{content}"]}), "'content'", "transform"),
    (template(content={"repeats": True, "join": ", "}), "'content'", "join"),
    (template(content={"close": "\n\n"}), "'content'", "only whitespace"),
    (template(content={"close": "</plan>"}), "'content'", "two meanings"),
    (template(thinking={**THINKING, "later": 1}), "'thinking'", "'later'"),
    (template(thinking={**THINKING, "open": []}), "'thinking'", "a list of texts"),
    (template(thinking={**THINKING, "open": "x" * 200}), "'thinking'", "longer than"),
    (template(thinking={**THINKING, "open_pattern": "a"}), "'thinking'", "both open and open_pattern"),
    (template(thinking={"open": "<plan>"}), "'thinking'", "no closing marker"),
    (template(thinking={"close": "</plan>"}, content=None), "'thinking'", "no opening marker"),
    (opener("(?:<plan>)?"), "'thinking'", "no opening marker"),
    (opener("(?=.*?</plan>)"), "'thinking'", "no opening marker"),
    (opener("<plan>(?=.*?other)"), "'thinking'", "look-around"),
    (opener("(?<!`)<plan>"), "'thinking'", "look-around"),
    (opener("^<plan>"), "'thinking'", "position"),
    (opener("(?i)<plan>"), "'thinking'", "flags"),
    (opener("<(?i:plan)>"), "'thinking'", "flags"),
    (opener("<plan[^>]*>"), "'thinking'", "loop or wildcard"),
    (opener("<(a+)+plan>"), "'thinking'", "loop or wildcard"),
    (opener("<plan.>"), "'thinking'", "wildcard"),
    (opener("<[[:alpha:]]>"), "'thinking'", "syntax of `re`"),
    (opener(r"<\p{L}>"), "'thinking'", "`re` cannot read"),
    (opener("[ab]" * 100), "'thinking'", "spellings"),
    (opener("(" * 5000 + "a" + ")" * 5000), "'thinking'", "nests"),
    (calls(JSON, content="kv-lines"), "'tool_calls'", "kv-lines"),
    (calls(JSON, transform=None), "'tool_calls'", "transform"),
    (calls(JSON, transform={**NAMED, "index": 0}), "'tool_calls'", "'index'"),
    (calls(JSON, transform={"function": {"name": "f", "arguments": "{content}"}}), "'tool_calls'", "placeholder"),
    (calls(JSON, transform={"function": {"name": "{name}", "arguments": "{content.a}"}}), "'tool_calls'", "{name}"),
    (
        calls(RECORDS, transform={"function": {"name": "{content.f.n}", "arguments": "{content.a}"}}),
        "'tool_calls'",
        "f.n",
    ),
    (calls(RECORDS, transform=NAMED), "'tool_calls'", "a group of open_pattern"),
    (calls(JSON, open_pattern="<(?P<name>python)>"), "'tool_calls'", "not a free word"),
    (calls(JSON, open_pattern=r"(?P<name>\w+)\("), "'tool_calls'", "any word"),
    (calls(JSON, content_args={"unquoted_keys": True}), "'tool_calls'", "unquoted_keys"),
    (calls(JSON, content_args={"unquoted_keys": True, "string_delims": [["«", "»"]]}), "'tool_calls'", "one quote"),
    (calls(JSON, content="python-call-list"), "'tool_calls'", "transform_each"),
    (tagged(merge_duplicates=True), "'tool_calls'", "merge_duplicates"),
    (tagged(value_parser={"name": "bool"}), "'tool_calls'", "value_parser 'bool'"),
    (tagged(r"<(?P<key>\w+)>(?P<value>.*?)</(?P=key)>"), "'tool_calls'", "back-reference"),
    (tagged(r"<a (?P<key>\w+)>(?P<value>.*)</a>"), "'tool_calls'", "group 'value'"),
    (tagged(r"<a (?P<key>\w+)>(?P<value>[^\n]*)\n"), "'tool_calls'", "no marker after the value"),
    (tagged(r"<a (?P<key>\w+)>"), "'tool_calls'", "`key` and `value`"),
]


@pytest.mark.parametrize(("given", "part", "feature"), REFUSED, ids=[feature for *_, feature in REFUSED])
def test_what_a_grammar_cannot_state_is_refused_by_name(given, part, feature):
    with pytest.raises(GrammarError) as caught:
        grammar_of(tokenizer(given))
    assert part in str(caught.value).split(":")[0]
    assert feature in str(caught.value)


def damaged(node):
    """Copies of a template with each value in turn replaced by one of another type."""
    yield from (None, 3, "", [], [[]], {}, {"a": []})
    if isinstance(node, dict):
        for key, value in node.items():
            yield from ({**node, key: other} for other in damaged(value))


@pytest.mark.parametrize("title", ["tags that say any type", "unquoted keys"])
def test_a_damaged_template_raises_nothing_but_grammar_errors(title):
    refused = 0
    for given in damaged(CASES[title][0]):
        try:
            grammar_of(tokenizer(given))
        except GrammarError:
            refused += 1
    assert refused > 50
