"""vLLM's entry point. It runs in every process of every server, so it only lists names until one is selected."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

from .. import shared

_TRIED = (0, 35)
_logger = logging.getLogger("vllm.reasoning_parsers")  # vLLM formats and filters what is logged under its name


class _SelectionError(ValueError):
    """Why a name of ours cannot be used."""


def register() -> None:
    """Offers our names to vLLM. It never raises: that would stop servers that have no use for us."""
    try:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        managers: dict[Any, Any] = {"reasoning": ReasoningParserManager, "tool": ToolParserManager}
        for kind, manager in managers.items():
            for name in set(shared.offered_names(kind)) - set(manager.list_registered()):
                manager.register_lazy_module(name, __name__, f"{kind}:{name}")
        if _version() >= _TRIED:
            _wrap_get_parser()
    except Exception:
        _logger.exception("reasoning-parsers could not register its %s names with this vLLM.", shared.PREFIX)


def _version() -> tuple[int, ...]:
    import vllm

    return tuple(map(int, re.findall(r"\d+", vllm.__version__)[:2]))


@functools.cache
def _wrap_get_parser() -> None:
    """vLLM has no registry for a parser that fills both slots. Others' selections pass through unchanged."""
    from vllm.parser import ParserManager

    compose = ParserManager.get_parser

    def get_parser(*args: Any, **kwargs: Any) -> Any:
        try:
            composed = compose(*args, **kwargs)
        except TypeError as error:
            if isinstance(error.__cause__, _SelectionError):  # vLLM would say that the name is not registered
                raise error.__cause__ from None
            raise
        slots = [getattr(composed, slot, None) for slot in ("reasoning_parser_cls", "tool_parser_cls")]
        ours: list[Any] = [slot for slot in slots if hasattr(slot, "rp_name")]
        if (tokenizer := kwargs.get("tokenizer")) is not None:
            for slot in ours:  # reads the vocabulary now, so that an unfit tokenizer stops the start
                _ = slot.make(tokenizer).needs_special_tokens
        if not ours or len(ours) + slots.count(None) < len(slots):
            return composed
        from .unified import unify

        return unify(composed)

    ParserManager.get_parser = staticmethod(get_parser)


def __getattr__(attribute: str) -> type:
    """The class behind a lazy name, which vLLM asks this module for as `KIND:NAME`."""
    kind, _, name = attribute.partition(":")
    if not name:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    import vllm

    versions = f"{name} is made for vLLM {_TRIED[0]}.{_TRIED[1]}, and this is vLLM {vllm.__version__}"
    if _version() < _TRIED:
        raise _SelectionError(f"{versions}. Upgrade vLLM, or select one of its own parsers.")
    if _version() > _TRIED:
        _logger.warning("%s, which has not been tried.", versions)
    try:
        from .slots import slot_class

        return slot_class(kind, name)
    except ImportError as error:
        raise _SelectionError(f"{versions}, whose interface differs: {error}") from error
    except ValueError as error:
        raise _SelectionError(f"{name} cannot be used: {error}") from error
