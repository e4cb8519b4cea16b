"""Deriving a constraint, which needs no back end. tests/extras runs what is derived."""

import copy
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from built_ins import tool_families
from toy_tokenizers import byte_level

from reasoning_parsers import Grammar, InvalidRequestError, Parser, ParserManager
from reasoning_parsers.engine.compile.reasoning import block_ends
from reasoning_parsers.grammar.expressions import written
from reasoning_parsers.grammar.files import format_of
from reasoning_parsers.grammar.literals import all_literals

MODELS_PAGE = runpy.run_path(str(Path(__file__).parent.parent / "docs" / "make_models.py"))
FAMILIES = tool_families()
TOOLS = [{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}]


def constraint(family, schema, name="f", key="v"):
    tools = [{"name": name, "parameters": {"type": "object", "properties": {key: schema}}}]
    return Parser(family, tools=tools).tool_constraint("xgrammar")


def as_regex(tag):
    """What a structural tag allows, for the few schemas that these tests use."""
    match tag["type"]:
        case "const_string":
            return re.escape(tag["value"])
        case "regex":
            return f"(?:{tag['pattern']})"
        case "any_text":
            return "(?:" + "".join(f"(?!{re.escape(marker)})" for marker in tag["excludes"]) + "(?s:.))*"
        case "sequence":
            return "".join(map(as_regex, tag["elements"]))
        case "or":
            return f"(?:{'|'.join(map(as_regex, tag['elements']))})"
        case "json_schema":
            return json_regex(tag["json_schema"])
    return f"(?:{as_regex(tag['content'])})" + {"optional": "?", "star": "*", "plus": "+"}[tag["type"]]


def json_regex(schema):
    if schema["type"] != "object":
        return {"string": r'"[^"\\\n]*"', "integer": "[0-9]+"}[schema["type"]]
    assert schema["required"] == list(schema["properties"]) and schema["additionalProperties"] is False
    return r"\{" + ", ?".join(f'"{key}": ?{json_regex(value)}' for key, value in schema["properties"].items()) + r"\}"


def test_the_families_are_found():
    assert len(FAMILIES) > 40


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sweep
def test_every_tool_family_allows_a_valid_call_and_no_other(family):
    grammar, properties = FAMILIES[family], {"city": {"type": "string"}, "days": {"type": "integer"}}
    assert MODELS_PAGE["is_constrained"](grammar)
    format = format_of(grammar, {})
    after_reasoning = written(block_ends(format, format.thoughts[0]).markers[0]) if format.start.inside else None
    tools = [{"name": "forecast", "parameters": {"properties": properties, "required": list(properties)}}]
    parser = Parser(grammar, tools=tools, tool_choice="required", prompt=after_reasoning)
    allowed = re.compile(as_regex(json.loads(parser.tool_constraint("xgrammar").structural_tag)["format"]))

    def call(**arguments):
        return parser.render({"tool_calls": [{"name": "forecast", "arguments": arguments}]})

    valid = call(city="Oslo", days=73519)
    assert allowed.fullmatch(valid), valid
    for wrong in (valid.replace("forecast", "other"), valid.replace("73519", "many"), call(city="Oslo"), "Hello."):
        assert not allowed.fullmatch(wrong), wrong


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sweep
def test_no_marker_that_a_raw_string_may_hold_reads_as_a_slip(family):
    format = format_of(FAMILIES[family], {})
    after_reasoning = written(block_ends(format, format.thoughts[0]).markers[0]) if format.start.inside else None
    properties = {"a": {"type": "string"}, "b": {"type": "string"}}
    tools = [{"name": "f", "parameters": {"properties": properties, "required": list(properties)}}]
    parser = Parser(FAMILIES[family], tools=tools, tool_choice="required", prompt=after_reasoning)
    allowed = re.compile(as_regex(json.loads(parser.tool_constraint("xgrammar").structural_tag)["format"]))
    valid = parser.render({"tool_calls": [{"name": "f", "arguments": {"a": "FIRST", "b": "LAST"}}]})
    values = ["</a>", "</b>", "```", *sorted(all_literals([format.calls]))]
    texts = [valid.replace(place, value) for value in values for place in ("FIRST", "LAST")]
    for text in (valid, *filter(allowed.fullmatch, texts)):
        message = parser.parse(text)
        assert ([call.complete for call in message.tool_calls], message.problems) == ([True], []), text


def test_the_models_page_marks_a_family_that_is_not():
    # A name of one letter cannot be told from this format's opener.
    grammar = Grammar('%tool odd\ncall = "<call>" NAME "f" ARGS "</call>"')
    assert MODELS_PAGE["summary"](grammar).endswith("| **no** |")


@pytest.mark.parametrize("tools", [None, []])
@pytest.mark.parametrize("choice", ["auto", "none"])
def test_no_tools_is_no_constraint(tools, choice):
    assert Parser("hermes", tools=tools, tool_choice=choice).tool_constraint("xgrammar") is None


@pytest.mark.parametrize(
    ("terms", "backend", "cause"),
    [
        ({"tool_choice": "required"}, "xgrammar", "at least one tool"),
        ({"tool_choice": "required", "tools": []}, "xgrammar", "at least one tool"),
        ({"tool_choice": {"type": "function", "function": {"name": "g"}}, "tools": TOOLS}, "xgrammar", "'g'"),
        ({"tools": TOOLS}, "outlines", "'outlines'"),
        ({"tools": TOOLS}, "guidance", "tokenizer"),
    ],
)
def test_a_bad_request_is_named(terms, backend, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Parser("hermes", **terms).tool_constraint(backend)


def test_a_parser_with_no_tool_half_is_refused():
    with pytest.raises(InvalidRequestError, match="no tool half"):
        ParserManager.get_parser("qwen3")(tools=TOOLS).tool_constraint("xgrammar")


@pytest.mark.parametrize(
    ("family", "schema", "cause"),
    [
        ("hermes", {"type": "array", "uniqueItems": True}, "uniqueItems"),
        ("pythonic", {"type": "integer", "multipleOf": 3}, "multipleOf"),
        ("hermes", {"$ref": "other.json"}, "must point into the schema"),
        ("hermes", {"enum": []}, "empty list"),
        ("glm47", {"type": "string", "not": {"const": "a"}}, "`not`"),
        ("glm47", {"type": "string", "format": "hostname"}, "hostname"),
        ("glm47", {"type": "string", "pattern": "^<{500}$"}, "may begin markup"),
        ("glm47", {"type": "string", "pattern": "(?=a)b"}, r"`\(\?`"),
        ("glm47", {"type": "string", "pattern": "[z-a]"}, "z-a"),
        ("glm47", {"type": "string", "pattern": r"[\p{L}]"}, r"`\\p`"),
        ("glm47", {"type": "string", "minLength": 3, "maxLength": 2}, "no value fits"),
        ("glm47", {"type": "string", "maxLength": "2}|.{9"}, "maxLength"),
        ("glm47", {"type": "string", "pattern": "a", "maxLength": 3}, "maxLength"),
        ("glm47", {"const": "a</arg_value>"}, "would not read back"),
        ("glm47", {"enum": ["1", 2]}, "would not read back"),
        ("glm47", {"type": ["string", "integer"], "maxLength": 2, "minimum": 5}, "another type"),
    ],
)
def test_what_cannot_be_enforced_is_named(family, schema, cause):
    with pytest.raises(InvalidRequestError, match=f"the tool 'f'.*{cause}"):
        constraint(family, schema)


def test_best_effort_lists_what_it_leaves_out_and_keeps_a_strict_tool_exact():
    loose = {"name": "f", "parameters": {"properties": {"v": {"type": "array", "uniqueItems": True}}}}
    strict = {"type": "function", "function": {**TOOLS[0], "name": "g", "strict": True}}
    made = Parser("hermes", tools=[loose, strict]).tool_constraint("xgrammar", best_effort=True)
    assert [(item.tool, item.keyword) for item in made.left_out] == [("f", "uniqueItems")]
    alone = Parser("hermes", tools=[strict])
    assert alone.tool_constraint("xgrammar", best_effort=True) == alone.tool_constraint("xgrammar")
    with pytest.raises(InvalidRequestError, match=r"the tool 'f'.*uniqueItems"):
        Parser("hermes", tools=[loose | {"strict": True}]).tool_constraint("xgrammar", best_effort=True)


@pytest.mark.parametrize("family", ["hermes", "glm47"])
@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#/properties/v"}, "parameters"),
        ({"enum": []}, "enum"),
        ({"type": "string", "pattern": "("}, "pattern"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "maxLength"),
        ({"type": "array", "minItems": 2**31}, "minItems"),
        ({"type": "object", "required": True}, "required"),
    ],
)
def test_best_effort_leaves_out_a_broken_keyword(family, schema, keyword):
    parser = Parser(family, tools=[{"name": "f", "parameters": {"properties": {"v": schema}}}])
    assert parser.tool_constraint("xgrammar", best_effort=True).left_out == (("f", keyword),)


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "maxItems": 1_000_000}, "maxItems"),
        ({"type": "string", "pattern": "(?!a)"}, "pattern"),
    ],
)
def test_what_llguidance_lacks_is_named_with_its_tool(schema, keyword):
    parser = Parser("hermes", byte_level([]), [{"name": "f", "parameters": {"properties": {"v": schema}}}])
    with pytest.raises(InvalidRequestError, match=f"the tool 'f'.*`{keyword}`"):
        parser.tool_constraint("guidance")


def test_a_name_or_key_that_a_format_cannot_hold_is_named():
    with pytest.raises(InvalidRequestError, match="its name would not read back"):
        constraint("qwen3_coder", {}, name="a>b")
    with pytest.raises(InvalidRequestError, match="the key 'a=b'"):
        constraint("pythonic", {}, key="a=b")


def test_added_tokens_are_named_in_markup_and_not_in_data():
    tokenizer = byte_level(["<tool_call>", "</tool_call>"])
    parser = Parser("hermes", tokenizer, [{"name": "</tool_call>"}], "required")
    grammar = parser.tool_constraint(parallel_tool_calls=False).grammar
    assert grammar.count(f"<[{tokenizer.token_to_id('</tool_call>')}]>") == 1


def test_the_tools_are_left_as_they_were():
    schema = {"properties": {"a": {"$ref": "#/definitions/a"}}, "definitions": {"a": {"type": "integer"}}}
    before = copy.deepcopy(schema)
    assert Parser("hermes", tools=[{"name": "f", "parameters": schema}]).tool_constraint("xgrammar")
    assert schema == before


def test_deriving_imports_no_back_end():
    code = (
        "import sys; from reasoning_parsers import Parser;"
        "assert Parser('hermes', tools=[{'name': 'f'}]).tool_constraint('xgrammar').structural_tag;"
        "print({'xgrammar', 'llguidance', 'numpy', 'torch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
