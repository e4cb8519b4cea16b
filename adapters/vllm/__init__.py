"""vLLM's entry point. It runs in every process of every server, so it only lists names until one is selected."""

from __future__ import annotations

import logging
import re
from typing import Any

from .. import shared
from .patches import SelectionError, wrap_get_parser

_TESTED_VERSION = (0, 35)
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
        if _version() >= _TESTED_VERSION:
            wrap_get_parser(_unify)
    except Exception:
        _logger.exception("reasoning-parsers could not register its %s names with this vLLM.", shared.PREFIX)


def _version() -> tuple[int, ...]:
    import vllm

    return tuple(map(int, re.findall(r"\d+", vllm.__version__)[:2]))


def _unify(composed: Any) -> Any:
    from .unified import unify  # loaded only by a server that selects us

    return unify(composed)


def __getattr__(attribute: str) -> type:
    """The class behind a lazy name, which vLLM asks this module for as `KIND:NAME`."""
    kind, _, name = attribute.partition(":")
    if not name:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    import vllm

    major, minor = _TESTED_VERSION
    versions = f"{name} is made for vLLM {major}.{minor}, and this is vLLM {vllm.__version__}"
    if _version() < _TESTED_VERSION:
        raise SelectionError(f"{versions}. Upgrade vLLM, or select one of its own parsers.")
    if _version() > _TESTED_VERSION:
        _logger.warning("%s, which has not been tried.", versions)
    try:
        from .slots import slot_class

        return slot_class(kind, name)
    except ImportError as error:
        raise SelectionError(f"{versions}, whose interface differs: {error}") from error
    except ValueError as error:
        raise SelectionError(f"{name} cannot be used: {error}") from error
