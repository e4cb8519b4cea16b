"""`schema_violation`: a strict parser validates arguments, whatever the schema and whatever the model wrote."""

import copy
import json
import subprocess
import sys

import pytest

from reasoning_parsers import InvalidRequestError, Parser, limits

SLOW_PATTERN, SLOW_TEXT = "^(a|aa)+$", "a" * 80 + "!"


def tools(schema):
    return [{"name": "f", "parameters": {"type": "object", "properties": {"v": schema}}}]


def problems(offered, value):
    output = f'<tool_call>{{"name": "f", "arguments": {{"v": {value}}}}}</tool_call>'
    return Parser("hermes", tools=offered, strict=True).parse(output).problems


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "minimum": 1}, 1, 0),
        ({"enum": ["a"]}, "a", "b"),
        ({"required": ["k"]}, {"k": 1}, {}),
        ({"type": "string", "nullable": True, "enum": ["a"]}, None, 1),
        ({"pattern": r"^\p{Lu}"}, "Été", "été"),
        ({"patternProperties": {"^x": {"type": "integer"}}}, {"x1": 1, "y": "a"}, {"x1": "a"}),
        ({"patternProperties": {"^x": {}}, "additionalProperties": False}, {"x1": 1}, {"y": 1}),
        ({"properties": {"k": {}}, "additionalProperties": {"type": "integer"}}, {"k": "a", "y": 1}, {"y": "a"}),
        ({"uniqueItems": True}, [1, True, {"k": [0]}, {"k": [False]}], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
        ({"type": "array", "items": {"$ref": "#/properties/v"}}, [[], [[]]], [[1]]),
        ({"items": [{"type": "integer"}]}, [1, "a"], ["a"]),  # draft 7
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),  # draft 4
        ({"type": "dict", "properties": {"k": {"type": "float"}}}, {"k": 1}, {"k": "1"}),
        ({"type": "String"}, "1", 1),
        ({"type": "tuple", "items": {"type": "any"}}, [1, "a"], {}),
        ({"type": ["Boolean", "long"]}, 1, 1.5),
        ({"type": "HashMap", "properties": {"type": {"const": {"type": "dict"}}}}, {"type": {"type": "dict"}}, []),
    ],
)
def test_arguments_are_held_to_the_schema(schema, good, bad):
    offered = tools(copy.deepcopy(schema))
    assert problems(offered, json.dumps(good)) == []
    assert [(problem.code, problem.call) for problem in problems(offered, json.dumps(bad))] == [("schema_violation", 0)]
    assert offered == tools(schema)


def test_the_problem_names_the_place_and_stays_short():
    (problem,) = problems(tools({"items": {"type": "integer"}}), json.dumps([1, "a" * 9000]))
    assert problem.message.startswith("The arguments of 'f' fail its schema: at $.v[1], 'aaa")
    assert problem.message.endswith("is not of type 'integer'.") and len(problem.message) < 300


def test_type_words_hold_in_definitions_and_where_values_are_typed():
    words = {"dict": '{"k": 1}', "float": "1.5", "String": "12", "Array": "[1]", "byte": "7", "Boolean": "true"}
    definitions = {word: {"type": word} for word in [*words, "tuple"]}
    properties = {word: {"$ref": f"#/$defs/{word}"} for word in words}
    offered = [{"name": "f", "parameters": {"type": "dict", "properties": properties, "$defs": definitions}}]
    body = "".join(f"<parameter={word}>{text}</parameter>" for word, text in words.items())
    parser = Parser("qwen3_coder", tools=offered, strict=True)
    message = parser.parse(f"<tool_call><function=f>{body}</function></tool_call>")
    expected = {"dict": {"k": 1}, "float": 1.5, "String": "12", "Array": [1], "byte": 7, "Boolean": True}
    assert (json.loads(message.tool_calls[0].arguments), message.problems) == (expected, [])


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "strnig"}, "strnig"),
        ({"required": "k"}, "not of type 'array'"),
        ({"pattern": "("}, "is no regex"),
        ({"patternProperties": {"[": {}}}, "is no regex"),
        ({"$ref": "other.json"}, "must point into the schema"),
        ({"$ref": "#/$defs/lost"}, "points at nothing"),
        ({"$ref": "#/properties/v"}, "leads back to itself"),
        ({"$ref": "#/properties/v/aside", "aside": {"minimum": "1"}}, "not of type 'number'"),
        ({"$dynamicRef": "#a"}, "not supported"),
        ({"patternProperties": {"a": {}}, "unevaluatedProperties": False}, "not supported"),
        ({"enum": [{1}]}, "not JSON"),
    ],
)
def test_a_broken_schema_is_the_error_of_a_strict_request(schema, cause):
    Parser("hermes", tools=tools(schema))
    with pytest.raises(InvalidRequestError, match=f"the tool 'f' is broken: .*{cause}"):
        Parser("hermes", tools=tools(schema), strict=True)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": SLOW_PATTERN}, SLOW_TEXT),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW_PATTERN}, SLOW_TEXT),
        ({"patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        ({"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        ({"allOf": [{"items": {"$ref": "#/properties/v"}}] * 2}, json.loads("[" * 40 + "]" * 40)),
    ],
)
def test_a_check_that_would_not_end_is_a_violation(schema, value, monkeypatch):
    monkeypatch.setattr(limits, "VALIDATION_SECONDS", 0.02)
    (problem,) = problems(tools(schema), json.dumps(value))
    assert "longer than the limit" in problem.message


@pytest.mark.parametrize(
    ("schema", "value", "cause"),
    [
        ({"allOf": [{"allOf": [{"allOf": [{"items": {"$ref": "#/properties/v"}}]}]}]}, "[" * 190 + "]" * 190, "deeply"),
        ({"type": "integer"}, "9" * 5000, "too large"),
        ({"multipleOf": 0.1}, "1e999", "too large"),
    ],
    ids=["deep", "long", "infinite"],
)
def test_a_value_that_cannot_be_checked_is_a_violation(schema, value, cause):
    (problem,) = problems(tools(schema), value)
    assert problem.code == "schema_violation" and cause in problem.message


def test_jsonschema_is_imported_when_first_needed():
    code = (
        "import sys; from reasoning_parsers import Parser; tools = [{'name': 'f'}];"
        "Parser('hermes', tools=tools).parse('a'); Parser('hermes', strict=True).parse('a');"
        "print('jsonschema' in sys.modules); Parser('hermes', tools=tools, strict=True);"
        "print('jsonschema' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "True"]
