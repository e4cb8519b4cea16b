"""vLLM's entry point. It runs in every process of every server, so it only lists names until one is selected."""

from __future__ import annotations

import logging
from typing import Any

from .. import shared
from .patches import SelectionError, require_host, unfit_host, wrap_get_parser

_logger = logging.getLogger("vllm.reasoning_parsers")  # vLLM formats and filters what is logged under its name


def register() -> None:
    """Offers our names to vLLM. It never raises: that would stop servers that have no use for us."""
    try:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        managers: dict[Any, Any] = {"reasoning": ReasoningParserManager, "tool": ToolParserManager}
        for kind, manager in managers.items():
            for name in set(shared.offered_names(kind)) - set(manager.list_registered()):
                manager.register_lazy_module(name, __name__, f"{kind}:{name}")
        wrap_get_parser()
    except Exception:
        _logger.exception("reasoning-parsers could not register its %s names with this vLLM.", shared.PREFIX)


def __getattr__(attribute: str) -> type:
    """The class behind a lazy name, which vLLM asks this module for as `KIND:NAME`."""
    kind, _, name = attribute.partition(":")
    if not name:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    require_host(name)
    try:
        from .slots import slot_class

        return slot_class(kind, name)
    except ImportError as error:
        raise unfit_host(name, str(error)) from error
    except ValueError as error:
        raise SelectionError(f"{name} cannot be used: {error}") from error
