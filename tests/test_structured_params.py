import json
import subprocess
import sys

import pytest
from pydantic import BaseModel

from reasoning_parsers.constraints.params import spec_of
from reasoning_parsers.errors import InvalidRequestError
from reasoning_parsers.structured_output import Request, StructuredOutputManager, StructuredOutputsParams

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
TAG = {"type": "structural_tag", "structures": [{"begin": "<f>", "schema": SCHEMA, "end": "</f>"}], "triggers": ["<f"]}


class Tree(BaseModel):
    children: list["Tree"]


def nested(depth):
    schema = {}
    for _ in range(depth - 1):
        schema = {"items": schema}
    return schema


def containing_itself():
    schema = {}
    schema["items"] = schema["not"] = schema
    return schema


def chain(length):
    links = {str(i): {"$ref": f"#/$defs/{i + 1}"} for i in range(length - 1)}
    return {"$ref": "#/$defs/0", "$defs": {**links, str(length - 1): {}}}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("json", SCHEMA),
        ("json", {}),
        ("json", "\ufeff" + json.dumps(SCHEMA, indent=1).replace("\n", "\r\n")),
        ("json", Tree),
        ("json", nested(128)),
        ("json", chain(1000)),
        ("json", {"properties": {"enum": {}, "$ref": {}}, "default": {"enum": [], "$ref": "http://example.invalid"}}),
        ("json", {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {}}}),
        ("json_object", True),
        ("regex", " "),
        ("choice", ["😀 yes", ""]),
        ("grammar", 'root ::= "a"'),
        ("structural_tag", TAG),
        ("structural_tag", json.dumps(TAG)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_good_constraint_is_kept(kind, value):
    assert getattr(StructuredOutputsParams(**{kind: value}), kind) == value


@pytest.mark.parametrize(
    "build",
    [
        lambda: StructuredOutputsParams(choice=[]),
        lambda: StructuredOutputsParams.model_validate({"choice": []}),
        lambda: StructuredOutputsParams.model_validate_json('{"choice": []}'),
        lambda: StructuredOutputsParams.from_openai({"guided_choice": []}),
        lambda: StructuredOutputsParams.from_openai({"structured_outputs": {"choice": []}}),
    ],
)
def test_an_empty_choice_is_a_400(build):
    with pytest.raises(InvalidRequestError) as caught:
        build()
    assert caught.value.status_code == 400
    message = "Invalid `choice`: it cannot be an empty list"
    error = {"message": message, "type": "invalid_request_error", "param": "choice", "code": None}
    assert caught.value.body == {"error": error}


BAD = [
    ({}, "has none"),
    ({"json_object": False}, "has none"),
    ({"regex": "a", "choice": ["a"]}, "regex and choice"),
    ({"regex": ""}, "cannot be empty"),
    ({"grammar": " \n"}, "cannot be empty"),
    ({"json": ""}, "cannot be empty"),
    ({"json": {"enum": []}}, "`enum`.*empty list"),
    ({"json": {"properties": {"a": {"items": {"anyOf": []}}}}}, "`anyOf`.*empty list"),
    ({"json": {"$ref": "#/x", "x": {"enum": []}}}, "`enum`"),
    ({"json": '{"type": '}, "not valid JSON"),
    ({"json": '{"const": NaN}'}, "not valid JSON"),
    ({"json": {"const": float("inf")}}, "`json`"),
    ({"json": {"const": {1}}}, "set"),
    ({"json": "[]"}, "JSON object"),
    ({"json": 3}, "`json`"),
    ({"choice": "ab"}, "`choice`"),
    ({"choice": [1]}, "`choice`"),
    ({"choice": ["\ud800"]}, "`choice`"),
    ({"schema": {}}, "`schema`"),
    ({"regex": "é" * 500_001}, "1,000,000 bytes"),
    ({"json": nested(129)}, "128 levels"),
    ({"json": nested(5000)}, "128 levels"),
    ({"json": containing_itself()}, "128 levels"),
    ({"json": '{"a":' * 100_000}, "128 levels"),
    ({"json": chain(1001)}, "1,000 definitions"),
    ({"json": {"$ref": "http://example.invalid/a.json"}}, "must point into the schema"),
    ({"json": {"$ref": "#/$defs/a"}}, "points at nothing"),
    ({"json": {"$ref": "#"}}, "back to itself"),
    ({"json": {"$ref": "#/a", "a": {"anyOf": [{"$ref": "#/b"}]}, "b": {"$ref": "#/a"}}}, "back to itself"),
    ({"structural_tag": {}}, "needs a `format`"),
    ({"structural_tag": {"format": {"elements": [{"json_schema": {"enum": []}}]}}}, "`enum`"),
]


@pytest.mark.parametrize(("fields", "message"), BAD, ids=[message for _, message in BAD])
def test_a_bad_constraint_is_refused_by_its_cause(fields, message):
    with pytest.raises(InvalidRequestError, match=message):
        StructuredOutputsParams(**fields)


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
            {"json": SCHEMA},
        ),
        ({"response_format": {"type": "json_object"}}, {"json_object": True}),
        ({"response_format": TAG}, {"structural_tag": TAG}),
        ({"structured_outputs": {"regex": "a", "json": None, "whitespace_pattern": None}}, {"regex": "a"}),
        ({"guided_choice": ["a"], "response_format": {"type": "text"}}, {"choice": ["a"]}),
        ({"guided_json": SCHEMA}, {"json": SCHEMA}),
        ({"guided_regex": "a"}, {"regex": "a"}),
        ({"guided_grammar": 'root ::= "a"'}, {"grammar": 'root ::= "a"'}),
    ],
)
def test_an_openai_body_gives_its_constraint(body, fields):
    assert StructuredOutputsParams.from_openai({"model": "m", **body}) == StructuredOutputsParams(**fields)


@pytest.mark.parametrize("body", [{}, {"response_format": {"type": "text"}}, {"guided_json": None}])
def test_a_body_with_no_constraint_gives_none(body):
    assert StructuredOutputsParams.from_openai(body) is None


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"response_format": "json"}, "response_format"),
        ({"response_format": {"type": "xml"}}, "response_format"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n"}}}, "response_format"),
        ({"response_format": {"type": "json_object"}, "guided_regex": "a"}, "guided_regex"),
        ({"structured_outputs": {"regex": "a", "whitespace_pattern": " "}}, "whitespace_pattern"),
    ],
)
def test_a_bad_body_names_its_field(body, param):
    with pytest.raises(InvalidRequestError) as caught:
        StructuredOutputsParams.from_openai(body)
    assert caught.value.param == param


def test_a_manager_with_no_tokenizer_fails_its_requests_and_can_be_cleared():
    manager = StructuredOutputManager(None)
    request = Request("a", [], StructuredOutputsParams(regex="a"))
    assert not request.ready
    with pytest.raises(RuntimeError, match="grammar_init"):
        request.wait()
    manager.grammar_init(request)
    manager.clear_backend()
    manager.clear_backend()
    with pytest.raises(InvalidRequestError, match="needs a tokenizer"):
        request.wait()


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="guidance, xgrammar, outlines"):
        StructuredOutputManager(None, backend="other")


def test_the_import_is_light_and_quiet():
    heavy = "{'numpy', 'torch', 'transformers', 'llguidance', 'xgrammar', 'outlines_core'}"
    code = f"import sys, reasoning_parsers.structured_output; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-Werror", "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("body", [None, [], "text"])
def test_a_body_that_is_no_object_is_a_bad_request(body):
    with pytest.raises(InvalidRequestError, match="must be a JSON object"):
        StructuredOutputsParams.from_openai(body)


def test_a_plain_dict_is_no_constraint():
    with pytest.raises(InvalidRequestError, match="must be StructuredOutputsParams, not dict"):
        spec_of({"choice": ["a"]})
