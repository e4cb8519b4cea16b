"""What the adapters of the servers share: our names there, the user's own plugins, and cut-off calls."""

from __future__ import annotations

import functools
import json
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from reasoning_parsers import Parser, ParserManager, PluginError, ToolCall

PREFIX = "rp_"  # a server's registry lets a plugin replace a built-in of the same name, silently
PLUGINS_VARIABLE = "REASONING_PARSERS_PLUGINS"

_logger = logging.getLogger(__name__)


def _key(name: str) -> str:
    return name.lower().replace("-", "_")


@functools.cache
def load_plugins() -> dict[str, PluginError]:
    """Loads the user's plugins, once. A broken one is logged, and its error is kept under its file's name."""
    broken = {}
    for plugin in filter(None, map(str.strip, os.environ.get(PLUGINS_VARIABLE, "").split(os.pathsep))):
        try:
            ParserManager.import_plugin(plugin)
        except PluginError as error:
            _logger.error("%s: %s", PLUGINS_VARIABLE, error)
            broken[_key(Path(plugin).stem)] = error
    return broken


def offered_names(kind: Literal["reasoning", "tool"]) -> list[str]:
    """The prefixed names for a server's registry, which matches exactly, so in each likely spelling."""
    names = [*load_plugins(), *ParserManager.list_registered(kind)]
    spellings = {spelling for name in names for spelling in (name, _key(name), _key(name).replace("_", "-"))}
    return sorted(PREFIX + spelling for spelling in spellings)


def parser_factory(reasoning_name: str | None, tool_name: str | None) -> Callable[..., Parser]:
    """`ParserManager.get_parser` for prefixed names. The name of a broken plugin raises that plugin's error."""
    broken = load_plugins()
    reasoning, tool = (name and name.removeprefix(PREFIX) for name in (reasoning_name, tool_name))
    try:
        return ParserManager.get_parser(reasoning, tool)
    except KeyError:
        for name in filter(None, (reasoning, tool)):
            if _key(name) in broken:
                raise broken[_key(name)] from None
        raise


def invalidating_suffix(call: ToolCall) -> str:
    """No host has a field for `complete`, so such a call's arguments must not parse. Clients read none as `{}`."""
    if call.complete:
        return ""
    try:
        json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return ""
    return "{"
