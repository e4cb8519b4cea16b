"""The forms in which a request's tools may come."""

import json

import pytest
from pydantic import BaseModel

from reasoning_parsers import InvalidRequestError, Parser
from reasoning_parsers.tools import read_tools

SCHEMA = {"type": "object", "properties": {"zip": {"type": "string"}}}
CALL = "<tool_call>\n<function=find>\n<parameter=zip>\n20095\n</parameter>\n</function>\n</tool_call>"


class NamespaceTool(BaseModel, extra="allow"):
    """A tool as an SDK's object. The oldest `openai` that we allow has no class for this kind."""


def namespace(name, schema):
    function = {"type": "function", "name": "find", "parameters": schema}
    return {"type": "namespace", "name": name, "description": "", "tools": [function]}


def arguments(tools):
    message = Parser("qwen3_coder", tools=tools).parse(CALL)
    assert message.problems == []
    return json.loads(message.tool_calls[0].arguments)


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "find", "parameters": SCHEMA}},
        {"type": "function", "name": "find", "parameters": SCHEMA},
        {"name": "find", "input_schema": SCHEMA},
        {"name": "find", "inputSchema": SCHEMA, "outputSchema": {"type": "object"}},
        namespace("maps", SCHEMA),
        NamespaceTool.model_validate(namespace("maps", SCHEMA)),
    ],
)
def test_each_form_gives_its_schema(tool):
    assert read_tools([tool]) == {"find": SCHEMA}
    assert arguments([tool]) == {"zip": "20095"}


def test_a_name_in_two_namespaces_has_both_schemas():
    referring = {"properties": {"zip": {"$ref": "#/$defs/zip"}}, "$defs": {"zip": {"type": "string"}}}
    tools = [namespace("maps", referring), namespace("files", {"properties": {"path": {"type": "string"}}})]
    assert arguments(tools) == arguments(tools[::-1]) == {"zip": "20095"}
    tag = Parser("qwen3_coder", tools=tools).tool_constraint("xgrammar").structural_tag
    assert '"zip"' in tag and '"path"' in tag


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ({"name": "find", "schema": SCHEMA}, "'find' has its schema under 'schema'"),
        ({"name": "find", "parameters": None, "parametersJsonSchema": SCHEMA}, "'parametersJsonSchema'"),
        ({"name": "find", "properties": SCHEMA["properties"]}, "under 'properties'"),
        ({"type": "function", "function": {"name": "find", "params": {"type": "dict"}}}, "under 'params'"),
        ({"type": "function", "function": {"name": "find"}, "parameters": SCHEMA}, "outside `function`"),
        ({"name": "find", "inputSchema": {"json": SCHEMA}}, "under 'json'"),
        ({"name": "find", "inputSchema": "{}"}, "must be a JSON Schema object"),
        ({"type": "namespace", "name": "maps"}, "a list of `tools`"),
        ({"type": "namespace", "name": "maps", "tools": [{}]}, r"tools\[0\].tools\[0\] has no name"),
    ],
)
def test_a_misplaced_schema_or_a_broken_namespace_is_named(tool, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        Parser("qwen3_coder", tools=[tool])


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "now", "description": "The time.", "strict": True}},
        {"name": "now", "cache_control": {"type": "ephemeral"}, "outputSchema": SCHEMA, "returns": {"type": "string"}},
        {"name": "now", "parameters": {}, "extra": SCHEMA},
        {"type": "web_search_20250305", "name": "now", "user_location": {"type": "approximate"}},
        {"type": "custom", "name": "now", "format": {"type": "text"}},
    ],
)
def test_a_tool_with_no_schema_loads(tool):
    assert read_tools([tool, {"type": "web_search"}]) == {"now": {}}


OFFERED = [{"name": "read", "parameters": SCHEMA}, {"name": "erase", "parameters": SCHEMA}]


@pytest.mark.parametrize("mode", ["auto", "required"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_allowed_tools_narrow_the_parser_and_its_constraint(api, mode):
    if api == "chat":
        terms = {"allowed_tools": {"mode": mode, "tools": [{"type": "function", "function": {"name": "read"}}]}}
    else:
        terms = {"mode": mode, "tools": [{"type": "function", "name": "read"}, {"type": "image_generation"}]}
    parser = Parser("hermes", tools=OFFERED, tool_choice={"type": "allowed_tools", **terms})
    alone = Parser("hermes", tools=OFFERED[:1], tool_choice=mode)
    assert parser.tool_constraint("xgrammar") == alone.tool_constraint("xgrammar")
    message = parser.parse('<tool_call>{"name": "erase", "arguments": {}}</tool_call>')
    assert [problem.code for problem in message.problems] == ["unknown_tool"]


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"tools": [{"name": "write"}]}, "allows 'write', which is not in `tools`"),
        ({"tools": "read"}, "a list of `tools`"),
        ({"tools": [{}]}, r"in allowed_tools, tools\[0\] has no name"),
        ({"tools": [], "mode": "none"}, "the mode of allowed_tools"),
    ],
)
def test_broken_allowed_tools_are_named(terms, cause):
    with pytest.raises(InvalidRequestError, match=cause) as caught:
        Parser("hermes", tools=OFFERED, tool_choice={"type": "allowed_tools", **terms})
    assert caught.value.param == "tool_choice"
