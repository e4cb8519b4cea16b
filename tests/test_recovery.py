"""Rules 26 and 30 to 32, mostly on grammars that no one has tuned the engine for."""

import copy
import json

import pytest

from reasoning_parsers import Grammar, Parser, testing

PAIRED = Grammar('call = "<do>" NAME ("<key>" KEY "</key>" "<is>" VALUE "</is>")* "</do>"')
NAMED = Grammar("""call = '<act name="' NAME '">' ('<with key="' KEY '">' VALUE "</with>")* "</act>" """)
RECORD = Grammar('call = "<act>" {"name": NAME, "arguments": ARGS} "</act>"')


def tool(name, required=(), **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"name": name, "parameters": {"type": "object", "properties": properties, "required": list(required)}}


TOOLS = [tool("tide", ["port"], port="string", days="integer"), tool("save", text="string", html="string")]
TIDE = ("tide", {"port": "Cork", "days": 2})
SAVE = ("save", {"text": "hi"})
GOOD = '<act name="tide"><with key="port">Cork</with><with key="days">2</with></act>'
NEXT = '<act name="save"><with key="text">hi</with></act>'


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def read(grammar, text, tools=TOOLS):
    """The calls, with None for the arguments of an incomplete one, and the message. Streaming must not change them."""
    message, parser = Parser(grammar, tools=tools).parse(text), Parser(grammar, tools=tools)
    sent = [""] * len(message.tool_calls)
    for delta in parser.stream(text):
        for part in delta.tool_calls:
            sent[part.index] += part.arguments
            assert message.tool_calls[part.index].complete or not is_object(sent[part.index])
    assert sent == [call.arguments for call in message.tool_calls]
    assert (parser.message.problems, parser.message.spans) == (message.problems, message.spans)
    return [(call.name, json.loads(call.arguments) if call.complete else None) for call in message.tool_calls], message


@pytest.mark.parametrize(
    "text",
    [
        "<do><do>tide<key>port</key><is>Cork</is><key>days</key><is>2</is></do>",
        "<do>tide<key><key>port</key><is>Cork</is><key>days</key><is>2</is></do>",
        "<do>tideport</key><is>Cork</is><key>days</key><is>2</is></do>",
        "<do>tide<key>port<is>Cork</is><key>days</key><is>2</is></do>",
        "<do>tide<key>port</key>Cork</is><key>days</key><is>2</is></do>",
        "<do>tide<key>port</key><is><is>Cork</is><key>days</key><is>2</is></do>",
        "<do>tide<key>port</key><is>Cork<key>days</key><is>2</is></do>",
        "<do>tide<key>port</key><is>Cork</is></is><key>days</key><is>2</is></do>",
        "<do>tide<key>port</key><is>Cork</port><key>days</key><is>2</is></do>",
        "<do>tide<key>port</key><is>Cork</is><key>days</key><is>2</do>",
        "<do>tide<key>port</key><is>Cork</is><key>days</key><is>2</is></do></do>",
        '<do>"tide"<key>port</key><is>Cork</is><key>days</key><is>2</is></do>',
    ],
)
def test_one_slip_in_a_users_grammar_is_undone_and_reported(text):
    calls, message = read(PAIRED, text)
    assert (calls, message.content) == ([TIDE], "")
    assert {(problem.code, problem.call) for problem in message.problems} == {("malformed_call", 0)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("</act>", ""),
        ("2</with>", "2"),
        ("Cork</with>", "Cork</with"),
        ("Cork</with>", "Cork</with1>"),
        ('"tide">', '"tide"'),
        ('"days">', '"days"'),
    ],
)
def test_a_slip_does_not_reach_the_next_call(old, new):
    calls, message = read(NAMED, GOOD.replace(old, new) + NEXT)
    assert calls == [TIDE, SAVE]
    assert [problem.call for problem in message.problems] == [0]


@pytest.mark.parametrize("value", [GOOD, f"First {GOOD}, then {NEXT}.", '<with key="html">x</with>', "<b>x</b>"])
def test_markup_that_a_value_balances_is_data(value):
    calls, message = read(NAMED, NEXT.replace("hi", value))
    assert (calls, message.problems) == ([("save", {"text": value})], [])


def test_a_value_that_holds_markup_and_lacks_its_closer_is_incomplete():
    calls, _ = read(NAMED, f'<act name="save"><with key="text">See {GOOD} there</act>')
    assert calls == [("save", None)]


def test_without_schemas_a_missing_closer_before_a_key_is_no_complete_call():
    calls, message = read(NAMED, GOOD.replace("Cork</with>", "Cork"), tools=None)
    assert calls == [("tide", None)]
    assert message.problems


def test_without_schemas_a_repeated_closer_counts_once():
    assert read(NAMED, GOOD.replace("Cork</with>", "Cork</with></with>"), tools=None)[0] == [TIDE]


def test_a_call_that_is_only_cut_off_is_never_mended():
    for length in range(len(GOOD)):
        assert read(NAMED, GOOD[:length])[0] in ([], [("tide", None)])


@pytest.mark.parametrize(
    ("record", "arguments"),
    [
        ('{"name": "tide", "args": {"port": "Cork", "days": 2}}', TIDE[1]),
        ('{"name": "tide", "port": "Cork", "days": 2}', TIDE[1]),
        ("{'name': 'tide', 'arguments': {'port': 'Cork', 'days': 2}}", TIDE[1]),
        ('{{"name": "tide", "arguments": {"port": "Cork", "days": 2}}}', TIDE[1]),
        ('{"name": "tide", "arguments": {"port": "Cork", "days": 2},}', TIDE[1]),
        ('{"name": "tide", "options": {"port": "Cork"}}', None),
        ('{"name": "tide", "arguments": {"port": "Cork"}, "days": 2}', None),
        ('{"name": "tide", "arguments": {"port": "Cork"}}, "days": 2}', None),
    ],
)
def test_a_record_drops_no_argument(record, arguments):
    calls, message = read(RECORD, f"<act>{record}</act>")
    assert calls == [("tide", arguments)]
    assert message.problems


@pytest.mark.parametrize("broken", ["tide(port=[1, 2)", "tide(port=[1, 2, days=3)", "tide(port={'a': [1}, days=2)"])
def test_mismatched_brackets_do_not_swallow_the_next_call(broken):
    grammar = Grammar(
        'calls = "<calls>" call / "\\n" "</calls>"\ncall = NAME "(" (arg / ", ")? ")"\narg = KEY "=" PYTHON'
    )
    assert read(grammar, f'<calls>{broken}\nsave(text="hi")</calls>')[0] == [("tide", None), SAVE]


@pytest.mark.parametrize("text", [GOOD.replace("Cork</with>", "Cork") + NEXT, NEXT.replace("hi", GOOD)])
def test_a_deep_copy_goes_its_own_way_from_any_place(text):
    expected = read(NAMED, text)[1]
    for cut in range(1, len(text), 3):
        parser = Parser(NAMED, tools=TOOLS)
        for character in text[:cut]:
            parser.parse_delta(character)
        for one in (copy.deepcopy(parser), parser):
            list(one.stream(text[cut:]))
            assert [call.arguments for call in one.message.tool_calls] == [c.arguments for c in expected.tool_calls]
            assert one.message.problems == expected.problems


def test_a_delta_of_none_can_come_anywhere():
    parser = Parser(NAMED, tools=TOOLS)
    list(parser.stream(piece for character in "Hi" + GOOD for piece in (None, character, None)))
    assert (parser.message.content, json.loads(parser.message.tool_calls[0].arguments)) == ("Hi", TIDE[1])


def test_a_number_for_interleaved_means_its_truth():
    grammar, text = Grammar('thought = "<t>" REASONING "</t>"'), "<t>a</t>b<t>c</t>"
    assert [Parser(grammar, interleaved=flag).parse(text).reasoning for flag in (1.0, True)] == ["ac", "ac"]


@pytest.mark.parametrize("value", ["High at six", "a > b"])
def test_a_clipped_opener_takes_nothing_of_its_value(value):
    grammar = Grammar('call = "<action>" NAME ("<key>" KEY "</key>" "<its_value>" VALUE "</its_value>")* "</action>"')
    calls, _ = read(grammar, f"<action>save<key>text</key><its_value{value}</its_value></action>")
    assert calls in ([("save", {"text": value})], [("save", None)])


def test_a_clipped_opener_of_a_call_is_supplied():
    grammar = Grammar('call = "<action>" {"name": NAME, "arguments": ARGS} "</action>"')
    assert read(grammar, 'So: <action\n{"name": "save", "arguments": {"text": "hi"}}</action>')[0] == [SAVE]
    assert read(grammar, "Write <actions> or <action here.")[1].content == "Write <actions> or <action here."


@pytest.mark.parametrize(
    ("value", "meant"),
    [
        ('["a", "b"', ["a", "b"]),
        ('["a", "]"]]', ["a", "]"]),
        ('[{"a": 1}', [{"a": 1}]),
        ('[{"a": 1]', None),
        ("[[1, 2]", None),
        ('["a', None),
        ("[a, b", "[a, b"),
    ],
)
def test_a_tagged_list_that_is_a_bracket_out_is_no_string(value, meant):
    text = f'<act name="plot"><with key="ports">{value}</with></act>'
    calls, message = read(NAMED, text, [tool("plot", ports="array")])
    assert calls == [("plot", meant and {"ports": meant})]
    assert bool(message.problems) == (meant != value)


@pytest.mark.parametrize(
    ("port", "is_complete"), [("Cork</with>2", False), ("Cork</with>two", True), ("Cork</with> 2", True)]
)
def test_an_optional_parameter_that_lacks_its_opener_does_not_join_the_value_before(port, is_complete):
    calls, _ = read(NAMED, f'<act name="tide"><with key="port">{port}</with></act>')
    assert calls == [("tide", {"port": port} if is_complete else None)]


def test_a_value_may_end_in_the_closer_of_its_call():
    calls, message = read(NAMED, '<act name="save"><with key="text">a</act></with></act>')
    assert (calls, message.problems) == ([("save", {"text": "a</act>"})], [])


@pytest.mark.parametrize(
    "argument",
    [
        '<param name="text"><param name="text"><![CDATA[a<b]]></param>',
        '<param name="text"><![CDATA[a<b]]></param',
        '<param name="text"><![CDATA[a<b]]>',
    ],
)
def test_a_slip_beside_cdata_leaves_no_markup_in_a_complete_call(argument):
    calls, _ = read("minicpm5", f'<function name="save">{argument}</function>')
    assert calls in ([("save", None)], [("save", {"text": "a<b"})])


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (RECORD, '<act>{"name": "save", "arguments": "{} or so"}</act>'),
        (RECORD, '<act>{"name": "save", "arguments": "{}}}'),
        (RECORD, '<act>{"name": "save", "arguments": {{"text": "a"} or so</act>'),
        ("pythonic", "[tide(days=1} or so)]"),
    ],
)
def test_no_beginning_of_an_incomplete_call_parses(grammar, text):
    assert [arguments for _, arguments in read(grammar, text)[0]] == [None]
    testing.assert_only_complete_calls_parse(lambda: Parser(grammar, tools=TOOLS), list(text))


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        ("apertus", '<|tools_prefix|>[{"plot": {"boat": {"name": "Asgard", "days": 2}}]<|tools_suffix|>'),
        ("hermes", '<tool_call>{"name": "plot", "arguments": {"boat": {"name": "Asgard", "days": 2}}</tool_call>'),
        ("qwen3_coder", '<function=plot>\n{"name": "Asgard"}\n</parameter>\n</function>'),
    ],
)
def test_a_slip_beside_an_object_moves_no_parameter(grammar, text):
    assert read(grammar, text, [tool("plot", boat="object", days="integer")])[0] == [("plot", None)]


def test_tags_that_only_resemble_those_of_a_call_are_data():
    calls, message = read(NAMED, f'<act name="save"><with key="text"><act now><with k</with></act>{NEXT}')
    assert (calls, message.problems) == ([("save", {"text": "<act now><with k"}), SAVE], [])


def test_a_clipped_closer_never_stays_in_an_element():
    grammar = Grammar('call = "@<do " NAME ">" arg* "@</do>"\narg = "@<" KEY ">" (VALUE | arg*) "@</" KEY ">"')
    assert read(grammar, "@<do tide>@<port>Cork@</port@<days>2@</days>@</do>")[0] in ([TIDE], [("tide", None)])


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (PAIRED, "<do>tide<key>port</key><is>Cork<is><key>days</key><is>2</is></do>"),
        (NAMED, '<act name="tide"><with key="port">Cork<with><with key="days">2</with></act>'),
    ],
)
def test_a_closer_without_its_slash_ends_a_value_before_the_next_parameter(grammar, text):
    assert read(grammar, text)[0] == [TIDE]


def test_an_unclosed_opener_does_not_hide_the_next_parameter():
    text = '<act name="tide"><with key="port">Cork<with> harbour<with key="days">2</with></act>'
    assert read(NAMED, text)[0] == [("tide", None)]


WRAPPED = Grammar("""
calls = "\\n<acts>\\n"?! call+ "</acts>"
call = '<act name="' NAME '">' ('<with key="' KEY '">' VALUE "</with>")* "</act>"
%dialect call = "<acts>" {"name": NAME, "arguments": ARGS}
""")


@pytest.mark.parametrize(
    "calls",
    [
        f"<acts>\n<acts>\n{GOOD}",
        "<acts>" + GOOD.replace('"tide">', '"tide"\n'),
        '<acts>{"name": "tide", "args": {"port": "Cork", "days": 2}}',
    ],
)
def test_an_optional_opener_that_a_dialect_shares_still_announces_a_call(calls):
    found, message = read(WRAPPED, f"Sure.{calls}</acts>")
    assert (found, message.content) == ([TIDE], "Sure.")


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (RECORD, '<act>{"name": "tide", "arguments": {"port": "Cork"} {"days": 2}}</act>'),
        ("mistral", '[TOOL_CALLS]tide[ARGS]{}{"port": "Cork"}'),
    ],
)
def test_arguments_in_a_second_object_are_not_dropped(grammar, text):
    assert read(grammar, text)[0] == [("tide", None)]


@pytest.mark.parametrize(
    ("grammar", "wrapper"), [(RECORD, "<act>%s</act>"), (RECORD, "<act>%s,</act>"), ("llama3", "%s")]
)
def test_a_comma_between_records_separates_two_calls(grammar, wrapper):
    records = ", ".join(json.dumps({"name": name, "arguments": arguments}) for name, arguments in (TIDE, SAVE))
    calls, message = read(grammar, wrapper % records)
    assert (calls, message.content) == ([TIDE, SAVE], "")


@pytest.mark.parametrize("arguments", ['port="x"]', "port=(1, days=2)", 'port="x"}', "port=[1, 2))", "port=(1, 2]"])
def test_mismatched_brackets_do_not_swallow_the_call_on_the_next_line(arguments):
    text = f'<function_calls>tide({arguments}\nsave(text="hi")</function_calls>'
    assert read("olmo3", text)[0] == [("tide", None), SAVE]


def test_a_call_nested_in_broken_arguments_is_not_run():
    text = '<function_calls>tide(port=[near(),\nsave(text="hi")])</function_calls>'
    assert read("olmo3", text)[0] == [("tide", None)]


@pytest.mark.parametrize("text", ['{"name": "save" "arguments": {}}', '{{"name": "save", "arguments": {}}}'])
def test_a_bare_record_that_is_no_json_is_reported(text):
    assert [problem.code for problem in read("llama3", text)[1].problems] == ["unparsed_call"]


def test_an_elements_closer_without_its_prefix_stays_in_no_complete_call():
    grammar = Grammar('call = "@<do " NAME ">" arg* "@</do>"\narg = "@<" KEY ">" (VALUE | arg*) "@</" KEY ">"')
    assert read(grammar, "@<do tide>@<port>Cork</port>@<days>2@</days>@</do>")[0] == [("tide", None)]


def test_a_fenced_record_between_a_calls_markers_is_reported():
    _, message = read(RECORD, '<act>\n```json\n{"name": "save", "arguments": {}}\n```\n</act>')
    assert [problem.code for problem in message.problems] == ["unparsed_call"]


def test_a_tagged_parameter_after_json_arguments_is_not_dropped():
    text = '<function=tide>{"port": "Cork"}</parameter><parameter=days>2</parameter></function>'
    assert read("qwen3_coder", text)[0] == [("tide", None)]


def test_a_closer_that_closes_nothing_is_no_text_of_a_list():
    grammar = Grammar('call = "@<do " NAME ">" arg* "@</do>"\narg = "@<" KEY ">" (VALUE | arg*) "@</" KEY ">"')
    text = "@<do plot>@<ports>Cork@</item>@<item>Brest@</item>@</ports>@</do>"
    assert read(grammar, text, [tool("plot", ports="array")])[0] == [("plot", None)]
