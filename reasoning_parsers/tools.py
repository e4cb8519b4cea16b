"""Reads a request's `tools` and `tool_choice`, in the forms of the APIs that have them.

>>> read_tools([{"type": "function", "function": {"name": "f"}}, {"name": "g", "inputSchema": {"type": "object"}}])
{'f': {}, 'g': {'type': 'object'}}
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .errors import InvalidRequestError
from .schema.subschemas import embedded
from .schema.types import ANY, named_types

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI's, Anthropic's and MCP's
# A key with one of these words may hold a schema that is not of the parameters, as MCP's `outputSchema` does.
_NOT_PARAMETERS = ("output", "response", "result", "return", "meta", "annotation")
_MODES = {"auto": "auto", "none": "none", "any": "required"}  # of Anthropic's `tool_choice`


def read_tools(tools: Sequence[Any], choice: Any = None) -> dict[str, Any]:
    """The name and parameter schema of each function that the model may call.

    Args:
        tools: Dicts or pydantic models, in the chat, Responses, Anthropic or MCP form. The functions of a Responses
            namespace go by their own names.
        choice: The request's `tool_choice`. Where it is `allowed_tools`, the functions that it omits are left out.
    """
    if not isinstance(tools, (list, tuple)):
        raise InvalidRequestError(f"tools must be a list, not {type(tools).__name__}", "tools")
    schemas = _read_chat_form(tools) or _read_any_form(tools)
    allowed = None if isinstance(choice, str) else _read_allowed_tools(choice)
    if allowed is None:
        return schemas
    if unknown := allowed.names - schemas.keys():
        raise InvalidRequestError(f"tool_choice allows {min(unknown)!r}, which is not in `tools`", "tool_choice")
    return {name: schema for name, schema in schemas.items() if name in allowed.names}


def strict_tools(tools: Sequence[Any]) -> frozenset[str]:
    """The names of the functions that are marked `"strict": true`, among `tools` that `read_tools` has taken."""
    functions = (tool.get("function") or tool for _, _, tool in _flattened(tools))
    return frozenset(function["name"] for function in functions if function.get("strict") and "name" in function)


def read_tool_choice(choice: Any) -> tuple[str, str | None]:
    """The mode of a request's `choice` (`auto`, `required` or `none`), and the name where one tool is required."""
    if choice is None or choice in ("auto", "required", "none"):
        return choice or "auto", None
    if allowed := _read_allowed_tools(choice):
        return allowed.mode, None
    choice = _as_plain_data(choice)
    if isinstance(choice, Mapping):
        function = choice.get("function") or choice
        if isinstance(function, Mapping) and isinstance(function.get("name"), str):
            return "required", function["name"]
        if isinstance(choice.get("type"), str) and choice["type"] in _MODES:
            return _MODES[choice["type"]], None
    fault = 'tool_choice must be "auto", "required", "none", a named function or allowed_tools'
    raise InvalidRequestError(fault, "tool_choice")


class _AllowedTools(NamedTuple):
    mode: str
    names: frozenset[str]


def _read_allowed_tools(choice: Any) -> _AllowedTools | None:
    """None for any other `tool_choice`. The chat API nests the mode and the list, and the Responses API does not."""
    choice = _as_plain_data(choice)
    if not isinstance(choice, Mapping) or choice.get("type") != "allowed_tools":
        return None
    allowed = choice.get("allowed_tools") or choice
    if not isinstance(allowed, Mapping) or not isinstance(allowed.get("tools"), (list, tuple)):
        raise InvalidRequestError("allowed_tools must have a list of `tools`", "tool_choice")
    mode = allowed.get("mode") or "auto"
    if mode not in ("auto", "required"):
        raise InvalidRequestError('the mode of allowed_tools must be "auto" or "required"', "tool_choice")
    try:
        return _AllowedTools(mode, frozenset(_read_any_form(allowed["tools"])))
    except InvalidRequestError as error:
        raise InvalidRequestError(f"in allowed_tools, {error}", "tool_choice") from None


def _read_any_form(tools: Sequence[Any]) -> dict[str, Any]:
    functions: dict[str, dict[str | None, Any]] = {}
    for where, namespace, tool in _flattened(tools):
        if function := _read_function(tool, where):
            name, schema = function
            functions.setdefault(name, {})[namespace] = schema
    return {name: _any_of(name, list(by_namespace.values())) for name, by_namespace in functions.items()}


def _read_chat_form(tools: Sequence[Any]) -> dict[str, Any] | None:
    """A short cut, since every request pays for its tools. None unless all are plain functions in the chat form."""
    schemas = {}
    try:
        for tool in tools:
            function = tool["function"]
            name, schema = function["name"], function["parameters"]
            if type(name) is not str or type(schema) is not dict or not name:
                return None
            schemas[name] = schema
    except (KeyError, TypeError):
        return None
    return schemas


def _flattened(tools: Sequence[Any]) -> Iterator[tuple[str, str | None, Any]]:
    """Each tool, after its place in the request and the name of its namespace."""
    for index, tool in enumerate(map(_as_plain_data, tools)):
        where = f"tools[{index}]"
        if not isinstance(tool, dict) or tool.get("type") != "namespace":
            yield where, None, tool
            continue
        members = tool.get("tools")
        if not isinstance(members, (list, tuple)):
            raise InvalidRequestError(f"{where} is a namespace, and must have a list of `tools`", "tools")
        for number, member in enumerate(members):
            yield f"{where}.tools[{number}]", str(tool.get("name")), _as_plain_data(member)


def _read_function(tool: Any, where: str) -> tuple[str, dict[str, Any]] | None:
    """A function's name and schema, or None for a host's built-in tool, such as web search."""
    function = (tool.get("function") or tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict):
        raise InvalidRequestError(f"{where} must be an object that describes a function", "tools")
    name = function.get("name")
    if name is None and tool.get("type", "function") != "function":
        return None
    if not name or not isinstance(name, str):
        raise InvalidRequestError(f"{where} has no name", "tools")
    stated = [function[key] for key in _SCHEMA_KEYS if function.get(key) is not None]
    if not stated and tool.get("type") in (None, "function"):
        _refuse_misplaced_schema(name, function, tool)
    schema: Any = next(filter(None, stated), {})
    if not isinstance(schema, dict):
        raise InvalidRequestError(f"the parameters of the tool {name!r} must be a JSON Schema object", "tools")
    if "inputSchema" in function and schema.keys() == {"json"}:  # Bedrock's form, which looks like MCP's
        raise InvalidRequestError(f"the tool {name!r} has its schema under 'json': leave that level out", "tools")
    return name, schema


def _refuse_misplaced_schema(name: str, function: dict[Any, Any], tool: dict[Any, Any]) -> None:
    """Without its schema a call would be typed by guessing, and constrained to no arguments."""
    for holder in (function, tool):
        for key, value in holder.items():
            if value is function or any(word in str(key).lower() for word in _NOT_PARAMETERS):
                continue
            if _describes_parameters(value):
                side = "under" if holder is function else "outside `function`, under"
                fault = f"the tool {name!r} has its schema {side} {key!r}"
                raise InvalidRequestError(f"{fault}: put it under `parameters`, beside the name", "tools")


def _describes_parameters(value: Any) -> bool:
    """Whether it is an object's schema, or a table of schemas such as its `properties`."""
    if not isinstance(value, dict) or not value:
        return False
    if isinstance(value.get("properties"), dict) or "$ref" in value or _names_a_type(value):
        return True
    return all(map(_names_a_type, value.values()))


def _names_a_type(node: Any) -> bool:
    return isinstance(node, dict) and named_types(node.get("type")) != ANY


def _any_of(name: str, schemas: list[dict[str, Any]]) -> dict[str, Any]:
    """A name that several namespaces have may be a call of any of them."""
    if all(schema == schemas[0] for schema in schemas[1:]):
        return schemas[0]
    try:
        branches = [embedded(schema, f"#/anyOf/{index}") for index, schema in enumerate(schemas)]
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"the tools called {name!r} cannot be combined: {error}", "tools") from None
    return {"type": "object", "anyOf": branches}


def _as_plain_data(given: Any) -> Any:
    return given.model_dump() if hasattr(given, "model_dump") else given
