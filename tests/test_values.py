"""The value readers by themselves: what they mend, what they refuse, and that cuts change nothing."""

import json
import random

import pytest

from reasoning_parsers.engine.values import slips
from reasoning_parsers.engine.values.json_text import is_json
from reasoning_parsers.engine.values.literals import LiteralReader
from reasoning_parsers.engine.values.scanner import JsonReader, WrappedJsonReader
from reasoning_parsers.schema.types import Schema

TOOL = {
    "properties": {
        "port": {"type": "string"},
        "text": {"type": "string"},
        "days": {"type": "integer"},
        "either": {"type": ["string", "integer", "null"]},
        "note": {"type": "string", "default": None},
        "stops": {"type": "array", "items": {"properties": {"at": {"type": "string"}}}},
    }
}


def json_reader():
    return JsonReader([], stops="<")


def wrapped_reader():
    return WrappedJsonReader([])


def brace_reader():
    return LiteralReader([], "<q>", is_arguments=True, schema=Schema(TOOL, TOOL))


def nesting_reader():
    return LiteralReader([], nested_quotes=True)


def through_mode(reader, text):
    """Reads as the fast paths do, on a fresh reader that has only the mode. Returns None where they would not."""
    if reader.mode is None or not reader.is_plain(text):
        return None
    scratch = type(reader)([])
    scratch.mode = reader.mode
    stop = scratch.read(text, final=False)
    if scratch.done or scratch.failed or scratch.mends or scratch.mode is None:
        return None
    reader.mode = scratch.mode
    reader.out += scratch.out
    return stop


def feed(reader, pieces, *, fast=False):
    rest = ""
    for piece in pieces:
        rest += piece
        if not (reader.done or reader.failed):
            stop = through_mode(reader, rest) if fast else None
            rest = rest[reader.read(rest, final=False) if stop is None else stop :]
    if not reader.failed:
        rest = rest[reader.read(rest, final=True) :]
    reader.flush()
    text = "".join(reader.out)
    is_whole = reader.done and reader.valid and is_json(text.strip())
    # Where a faulty value ends by itself, only the text as a whole is the same.
    return (text, reader.mends, rest) if is_whole else (None, (), text + rest)


def read(new_reader, text):
    """The JSON (None if there is none), the mends and the text left over, which no way of feeding may change."""
    whole = feed(new_reader(), [text])
    assert feed(new_reader(), text) == whole
    assert feed(new_reader(), text, fast=True) == whole
    return whole


@pytest.mark.parametrize(
    ("text", "value", "slip"),
    [
        ('{"a": [1, {"b": 2,},\n],\n}', {"a": [1, {"b": 2}]}, slips.TRAILING_COMMA),
        ('{"a": "x" "b": "y""c": 1}', {"a": "x", "b": "y", "c": 1}, slips.MISSING_COMMA),
        ('{"a": ["x" "y"]}', {"a": ["x", "y"]}, slips.MISSING_COMMA),
        ('{{"a": {"b": 1}}}', {"a": {"b": 1}}, slips.DOUBLED_BRACES),
        (r"""{'a': 'it\'s "}"\x21\n'}""", {"a": 'it\'s "}"!\n'}, slips.PYTHON_SPELLING),
        ('{"a": (True, None, (False,), ())}', {"a": [True, None, [False], []]}, slips.PYTHON_SPELLING),
        (r'{"a": "v\d+\.\"", "b": "\n"}', {"a": 'v\\d+\\."', "b": "\n"}, slips.UNKNOWN_ESCAPE),
        (r'{"a": "C:\users"}', {"a": r"C:\users"}, slips.UNKNOWN_ESCAPE),
    ],
)
def test_json_is_mended(text, value, slip):
    for new_reader, written in ((json_reader, text), (wrapped_reader, json.dumps(text))):
        mended, mends, rest = read(new_reader, written + "}")
        assert (json.loads(mended), mends, rest) == (value, (slip,), "}")
        assert all(read(new_reader, written[:cut])[0] is None for cut in range(len(written)))


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "echo "hi" there"}',
        '{"a": "say "hi": "x""}',
        '{"a": ["cut -d" " -f1"]}',
        '{"a": ["say ""hi"]}',
        "{'a': ['x' 'y']}",
        '{"a": 1 "b": 2}',
        '{"a": 1,,}',
        '{"a": [,]}',
        '{"a":,}',
        '{"a": (1)}',
        '{"a": (1, 2]}',
        '{"a": Nonesuch}',
        '{"a": it\'s}',
        '{{"a": 1}, "b": 2}',
        r'{"a": "C:\temp\Logs"}',
        r'{"a": "C:\Logs\temp"}',
        r'{"a": "\\server\share"}',
        r'{"a": "it\'s"}',
        r"{'a': 'C:\apps'}",
    ],
)
def test_json_with_two_readings_is_invalid_and_ends_at_its_brace(text):
    assert read(json_reader, text)[0] is None
    reader = json_reader()
    assert reader.read(text + "</call>", final=True) == len(text)


def test_markup_can_end_a_string_that_an_apostrophe_opened():
    reader = json_reader()
    text = '{"a": \'tis}</call>'
    position = 0
    while not reader.may_end_at(text, position):
        position = reader.step(text, position, len(text), final=True)
    assert text[position:] == "</call>"


def test_a_withheld_comma_is_flushed():
    assert read(json_reader, '{"a": 1, ') == (None, (), '{"a": 1, ')


def random_value(rng, depth):
    kind = rng.randrange(5 if depth else 3)
    if kind == 0:
        return rng.choice([True, False, None, 0, -1.5e-9, 12])
    if kind < 3:
        return "".join(rng.choices(["a", "True", *"\"'\\/,:{}[]()< \n\té😀"], k=rng.randrange(6)))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 3 else {f"k'{index}": item for index, item in enumerate(items)}


def test_valid_json_is_unchanged_and_its_python_spelling_means_the_same():
    rng = random.Random(0)
    for _ in range(300):
        value = {"a": random_value(rng, 3), "b": random_value(rng, 1)}
        text = json.dumps(value, indent=rng.choice([None, 2, "\t"]), ensure_ascii=rng.random() < 0.5)
        assert read(json_reader, text) == (text, (), "")
        assert json.loads(read(json_reader, repr(value))[0]) == value


@pytest.mark.parametrize("new_reader", [json_reader, brace_reader])
def test_cuts_do_not_change_what_damaged_text_comes_to(new_reader):
    rng = random.Random(0)
    parts = [*"{}[](),: \n\"'\\1", "<q>", "<q>", "port:", "text:", '"a": ', '"b"', "True", "x", "\\u00", "\\n", "\\d"]
    results = [read(new_reader, "{" + "".join(rng.choices(parts, k=rng.randrange(9))) + "}") for _ in range(3000)]
    assert any(mends for _, mends, _ in results)


@pytest.mark.parametrize(
    ("text", "value", "mends"),
    [
        ("{port:north,days:3,text:007}", {"port": "north", "days": 3, "text": "007"}, ()),
        ("{port:https://a.b/c?d=1,text:12:30 }", {"port": "https://a.b/c?d=1", "text": "12:30"}, ()),
        ("{port:null,note:null,either:null}", {"port": "null", "note": None, "either": None}, ()),
        ("{either:12,<q>text<q>:true,other:1}", {"either": 12, "text": "true", "other": 1}, ()),
        ("{stops:[{at:1},{at:x}]}", {"stops": [{"at": "1"}, {"at": "x"}]}, ()),
        ("{port:<q><q>,text:<q>a,b:<q>}", {"port": "", "text": "a,b:"}, ()),
        ("{port:<q>Oslo<q>days:3}", {"port": "Oslo", "days": 3}, (slips.MISSING_COMMA,)),
        ("{a:[<q>x<q><q>y<q>]}", {"a": ["x", "y"]}, (slips.MISSING_COMMA,)),
        ('{{"port":"Oslo"}}', {"port": "Oslo"}, (slips.DOUBLED_BRACES,)),
        ("{port:<q><q>Oslo<q>,text:<q>x<q><q>}", {"port": "Oslo", "text": "x"}, (slips.DOUBLED_QUOTE,)),
        ("{port:New Ross<q>,days:2}", {"port": "New Ross", "days": 2}, (slips.MISSING_QUOTE,)),
        (r'{port:"\d+"}', {"port": r"\d+"}, (slips.UNKNOWN_ESCAPE,)),
    ],
)
def test_brace_notation(text, value, mends):
    result = read(brace_reader, text)
    assert (json.loads(result[0]), *result[1:]) == (value, mends, "")


@pytest.mark.parametrize(
    "text",
    [
        "{days:three}",
        "{other:word}",
        "{port:Cork days:2}",
        "{port:<q>Cork,days:2}",
        "{port:<q>Cork,text:<q>x<q>}",
        "{port:<q>Cork,text:<q><q>}",
        "{port:<q>Cork,note:<q>text: x<q>}",
        "{a:[<q>x,<q><q>]}",
        '{port:"say "hi": "x"}',
        '{{"port":"Oslo"},days:2}',
        r'{port:"D:\use\tides"}',
        r'{port:"\d+\bknots"}',
    ],
)
def test_brace_notation_with_two_readings_is_not_whole(text):
    assert read(brace_reader, text)[0] is None


@pytest.mark.parametrize("rest", [', g(b="y")]', ')), g(b="y")]', "]<|end|>", "))]<|end|>", ")]]<|end|>", "<|end|>"])
def test_a_slipped_bracket_puts_nothing_in_a_string_with_nested_quotes(rest):
    assert read(nesting_reader, '"say "hi" now"' + rest) == (r'"say \"hi\" now"', (), rest)


@pytest.mark.parametrize(("text", "awaited"), [("[1, 2)", "]"), ("{'a': [1}", "}]"), ("[(1, 2}", "])")])
def test_a_mismatched_bracket_fails_and_leaves_the_others_open(text, awaited):
    reader = LiteralReader([])
    assert (reader.read(text, final=True), reader.failed, reader.awaited) == (len(text) - 1, True, awaited)
