"""Reads a request's `tools` and `tool_choice`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .errors import InvalidRequestError


def read_tools(tools: Sequence[Any]) -> dict[str, Any]:
    """Each function's name and parameter schema, from tools in the chat, Responses or Anthropic form."""
    if not isinstance(tools, (list, tuple)):
        raise InvalidRequestError(f"tools must be a list, not {type(tools).__name__}", "tools")
    schemas = {}
    try:  # every request pays for this, and nearly all are in the chat form
        for tool in tools:
            function = tool["function"]
            name, schema = function["name"], function["parameters"]
            if name.__class__ is not str or schema.__class__ is not dict or not name:
                break
            schemas[name] = schema
        else:
            return schemas
    except (KeyError, TypeError):
        pass
    for index, given in enumerate(tools):
        tool = given if isinstance(given, dict) or not hasattr(given, "model_dump") else given.model_dump()
        function = (tool.get("function") or tool) if isinstance(tool, dict) else None
        if not isinstance(function, dict):
            raise InvalidRequestError(f"tools[{index}] must be an object that describes a function", "tools")
        name, schema = function.get("name"), function.get("parameters") or function.get("input_schema") or {}
        if name is None and tool.get("type", "function") != "function":
            continue  # a host's built-in tool, such as web search
        if not name or not isinstance(name, str):
            raise InvalidRequestError(f"tools[{index}] has no name", "tools")
        if not isinstance(schema, dict):
            raise InvalidRequestError(f"the parameters of the tool {name!r} must be a JSON Schema object", "tools")
        schemas[name] = schema
    return schemas


def read_tool_choice(choice: Any) -> tuple[str, str | None]:
    """The mode (`auto`, `required` or `none`), and the name where one tool is required."""
    choice = choice.model_dump() if hasattr(choice, "model_dump") else choice
    if choice is None or choice in ("auto", "required", "none"):
        return choice or "auto", None
    if isinstance(choice, Mapping):
        function = choice.get("function") or choice
        if isinstance(function, Mapping) and isinstance(function.get("name"), str):
            return "required", function["name"]
        if choice.get("type") in ("auto", "none", "any"):
            return choice["type"].replace("any", "required"), None
    raise InvalidRequestError('tool_choice must be "auto", "required", "none" or a named function', "tool_choice")
