"""Implied names and keys, exact literals, lookaheads, XML, LINE and the settings that go with them."""

import json
import re

import pytest
from test_constraint import as_regex

from reasoning_parsers import Grammar, GrammarError, InvalidRequestError, Parser, testing


def tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(types)}}


TOOLS = [tool("tide", port="string", days="integer"), tool("look", text="string"), tool("now")]
PYTHON = [tool("python", code="string")]
XML = Grammar('call = "<" NAME ">" arg* "</" NAME ">"\narg = "<" KEY ">" VALUE "</" KEY ">"\n%names offered')
BARE_NAME = Grammar('call = (^ | "<next>") NAME "\\n" ARGS')


def read(grammar, text, tools=TOOLS, **options):
    """Reasoning, content, the complete calls and the problems, which must be the same by character."""
    testing.assert_promises(lambda: Parser(grammar, tools=tools, **options), list(text))
    message = Parser(grammar, tools=tools, **options).parse(text)
    calls = [(call.name, json.loads(call.arguments)) for call in message.tool_calls if call.complete]
    return message.reasoning, message.content, calls, sorted({problem.code for problem in message.problems})


def calling(*calls, **fields):
    return {"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls], **fields}


def allows(grammar, choice, tools=TOOLS):
    tag = Parser(grammar, tools=tools, tool_choice=choice).tool_constraint("xgrammar").structural_tag
    return re.compile(as_regex(json.loads(tag)["format"])).fullmatch


def test_several_fixed_keys():
    grammar = Grammar('call = "<tide>" NAME="tide" KEY="port" VALUE "<for>" KEY="days" VALUE "</tide>"')
    text, call = "<tide>Cork<for>2</tide>", ("tide", {"port": "Cork", "days": 2})
    assert read(grammar, text) == ("", "", [call], [])
    assert Parser(grammar, tools=TOOLS).render(calling(call)) == text
    assert allows(grammar, "required", TOOLS[:1])(text)
    assert not allows(grammar, "required", TOOLS[:1])(text.replace("2", "two"))


@pytest.mark.parametrize(
    ("family", "tools", "text"),
    [
        ("codeact", PYTHON, "```python\nx = 1\ny = 2\n```\n"),
        ("search_r1", [tool("search", query="string")], "<search> x = 1\ny = 2 </search>"),
        ("functionary_v31", PYTHON, "<|python_tag|>x = 1\ny = 2"),
    ],
)
def test_a_fixed_call_is_rendered_constrained_and_streamed(family, tools, text):
    (key,) = tools[0]["parameters"]["properties"]
    call, parser = (tools[0]["name"], {key: "x = 1\ny = 2"}), Parser(family, tools=tools)
    assert parser.render(calling(call)) == text
    assert allows(family, "required", tools)(text)
    assert not allows(family, "required", tools)("Hello.")
    assert allows(family, "auto", tools)(parser.render(calling(call, content="Let me see.")))
    deltas = [parser.parse_delta(character) for character in text[: text.index(" = 2")]]
    assert "".join(part.arguments for delta in deltas for part in delta.tool_calls).endswith('"x = 1\\ny')


def test_a_call_that_the_fixed_ones_do_not_allow_is_refused():
    with pytest.raises(InvalidRequestError, match=r"'tide'.*writes only search\(query\)"):
        Parser("search_r1").render(calling(("tide", {"port": "Cork"})))
    with pytest.raises(InvalidRequestError, match=r"'tide'.*writes only search\(query\)"):
        Parser("search_r1", tools=TOOLS).tool_constraint("xgrammar")
    with pytest.raises(InvalidRequestError, match="the argument 'query'"):
        Parser("search_r1").render(calling(("search", {"query": "a </search> b"})))


def test_another_form_serves_where_the_fixed_keys_do_not():
    text = Parser("functionary_v31").render(calling(("python", {"code": "1", "wait": 2})))
    assert text == '<function=python>{"code": "1", "wait": 2}</function>'


def test_no_repair_makes_a_fixed_call_of_prose():
    tools = [tool("search", query="string")]
    assert read("search_r1", "<search> a </search> Then b.", tools) == ("", "Then b.", [("search", {"query": "a"})], [])


@pytest.mark.parametrize("after", ["", "\nObservation: high", "\nAction: now\nAction Input: {}"])
def test_a_value_with_no_closer_is_never_blank(after):
    *_, calls, problems = read("react", f"Action: look\nAction Input: {after}")
    assert "look" not in dict(calls) and problems


def test_a_value_ends_at_what_comes_next():
    found = read("react", "Action: look\nAction Input: a\nb\nThought: Next.\nFinal Answer: Done.")
    assert found == ("Next.", "Done.", [("look", {"text": "a\nb"})], [])


@pytest.mark.parametrize(("arguments", "tools"), [('days=2, "Cork"', TOOLS), ('"Cork"', None)])
def test_a_positional_argument_needs_its_place_in_a_schema(arguments, tools):
    assert read("gemma3_tool_code", f"```tool_code\ntide({arguments})\n```", tools)[2] == []


@pytest.mark.parametrize(("text", "content"), [("all\nHi", "Hi"), ("all \r\nHi", "Hi"), ("allow me", "allow me")])
def test_an_exact_literal_needs_its_whitespace(text, content):
    assert read(Grammar('answer = @"all\\n" CONTENT'), text) == ("", content, [], [])


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ("\na\n", "a"),
        ("\r\na\r\nb\r\n", "a\r\nb"),
        ("\n\n a \n\n", "\n a \n"),
        ("", ""),
        ("12", "12"),
        ("\n<text>a</text>\n", "<text>a</text>"),
        ('<text x="1">a</text><text/>', '<text x="1">a</text><text/>'),
        ("<look><text>a</text></look>\n<now></now>", "<look><text>a</text></look>\n<now></now>"),
    ],
)
def test_the_value_of_an_element(value, meant):
    call = ("look", {"text": meant})
    assert read(XML, f"<look><text>{value}</text></look>") == ("", "", [call], [])
    assert read(XML, Parser(XML, tools=TOOLS).render(calling(call)))[2] == [call]


@pytest.mark.parametrize(
    ("text", "is_recovered"),
    [
        ("<tide><port>Cork</port></port><days>2</days></tide>", True),
        ("<tide><port>Cork\n<days>2</days></tide>", True),
        ("<tide><port>Cork</port><days>2</tide>", True),
        ("<tide><port>Cork</port></now><days>2</days>", False),
        ("<tide><port>Cork</port>2</days></tide>", False),
        ("<tide><port><port>Cork</port></port><days>2</days></tide>", False),
    ],
)
def test_only_its_own_name_closes_a_call(text, is_recovered):
    *_, calls, problems = read(XML, text)
    assert calls == ([("tide", {"port": "Cork", "days": 2})] if is_recovered else []) and problems


@pytest.mark.parametrize("calls", ['call = LINE "Act: " NAME ARGS', 'calls = LINE call\ncall = "Act: " NAME ARGS'])
def test_a_call_that_begins_a_line(calls):
    grammar = Grammar(f'thought = "<t>" REASONING ("</t>" | &calls)\n{calls}')
    assert read(grammar, "<t>To Act: ask.\nAct: now{}") == ("To Act: ask.", "", [("now", {})], [])
    text = Parser(grammar).render(calling(("now", {}), ("now", {}), content="Hi."))
    assert text == "Hi.\nAct: now{}\nAct: now{}"
    assert allows(grammar, "auto")(text)
    assert not allows(grammar, "auto")("Hi. Act: now{}")


def test_react_is_rendered_in_lines():
    parser = Parser("react")
    assert parser.render(calling(("now", {}), reasoning="x")) == "Thought: x\nAction: now\nAction Input: {}"
    assert parser.render({"reasoning": "x", "content": "y"}) == "Thought: x\nFinal Answer: y"


def test_each_kind_of_thought_opens_again():
    grammar = Grammar('thought = "<a>" REASONING "</a>" | "<b>" REASONING "</b>"\n%interleaved')
    assert read(grammar, "<a>1</a>C<b>2</b>D") == ("12", "CD", [], [])


@pytest.mark.parametrize("grammar", [BARE_NAME, "glm4_0414", "functionary_v32", "cline_xml"], ids=str)
def test_constraints_where_a_name_is_the_marker(grammar):
    parser, required, auto = Parser(grammar, tools=TOOLS), allows(grammar, "required"), allows(grammar, "auto")
    call = ("tide", {"port": "Cork", "days": 2})
    for text in (parser.render(calling(call)), parser.render(calling(call, ("now", {})))):
        assert required(text) and auto(text), text
        assert not required(text.replace("2", '"x"')) and not auto(text.replace("2", '"x"')), text
    for content in ("tides turn, all <b>day</b>.", "today >>> 1"):
        assert auto(text := parser.render({"content": content})), text
        assert not required(text)
    assert auto(text := parser.render(calling(call, content="Let me see."))), text
    assert not auto(text.replace("2", '"x"'))


def test_a_pseudo_tool_takes_no_index():
    text = 'Action: ```json[{"tool_name": "directly-answer", "parameters": {"a": "b c"}}, {"tool_name": "now"}]```'
    parser = Parser("command_r", tools=TOOLS)
    assert {(part.index, part.name) for d in parser.stream(text) for part in d.tool_calls if part.id} == {(0, "now")}
    assert read("command_r", text) == ("", "", [("now", {})], [])


def test_ids_in_lower_case():
    text = Parser("solar_open").render({"tool_calls": [{"name": "now", "arguments": {}, "id": "ABCDEFGHIJ"}]})
    assert re.search(r"begin\|>[a-z0-9]{10}<", text)


def test_named_only_is_not_inherited():
    assert Grammar("use hermes\n%named_only").named_only
    assert not Grammar("use react").named_only


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('call = "<c>" ID="x" NAME ARGS', "ID cannot be given this"),
        ('call = "<c>" NAME=next ARGS', "NAME cannot be given this"),
        ('call = NAME="f" "<c>" ARGS', "cannot begin with this"),
        ('call = &("<c>") "<c>" NAME ARGS', "cannot begin with this"),
        ('call = "<c>" (NAME="f" | NAME="g") ARGS', "could be implied at one point"),
        ('call = "<c>" NAME KEY="a" VALUE "</c>"', "nothing divides NAME from KEY"),
        ('call = "<c>" NAME="f" KEY="a" VALUE', "nothing marks the end"),
        ('call = "<c>" NAME="f" KEY="a" VALUE &(NAME)', "takes markers alone"),
        ('end = &("<e>")', "only in `call`"),
        ('answer = @"\\nall" CONTENT', "must begin with a visible character"),
        ("%starts inside unprompted if x", "cannot have a condition"),
    ],
)
def test_refusals(text, fault):
    with pytest.raises(GrammarError, match=re.escape(fault)):
        Grammar(text)
