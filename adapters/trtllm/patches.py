"""All that the adapter changes in TensorRT-LLM, and all that it needs of it.

TensorRT-LLM has no entry point for parsers, and no way to register a tool parser. So our names are put in its two
factories, and nothing else is changed. This module imports TensorRT-LLM only inside its functions.
"""

from __future__ import annotations

import pkgutil

from reasoning_parsers.grammar.files import name_key

from .. import shared
from .keys import NEED_A_TOKENIZER

_REASONING = "tensorrt_llm.llmapi.reasoning_parser"
_TOOLS = "tensorrt_llm.serve.tool_parser"
_REGISTER = f"{_REASONING}:register_reasoning_parser"
_TOOL_PARSERS = f"{_TOOLS}.tool_parser_factory:ToolParserFactory.parsers"
_TARGETS = (
    _REGISTER,
    f"{_REASONING}:BaseReasoningParser.finish",  # without the two of this name, withheld text would be lost
    f"{_REASONING}:ReasoningParserResult",
    _TOOL_PARSERS,
    f"{_TOOLS}.base_tool_parser:BaseToolParser.finish",
    f"{_TOOLS}.core_types:StreamingParseResult",
    f"{_TOOLS}.core_types:StructureInfo",
    f"{_TOOLS}.core_types:ToolCallItem",
)


class UnsupportedTensorRTError(RuntimeError):
    """The installed TensorRT-LLM lacks what our parsers need."""


def add_to_factories() -> None:
    """Must run before `tensorrt_llm.commands.serve` is imported."""
    pkgutil.resolve_name("tensorrt_llm")  # that it is absent or cannot load is another error than a missing target
    if missing := [target for target in _TARGETS if not _exists(target)]:
        raise UnsupportedTensorRTError(
            f"The {shared.PREFIX} parsers cannot work with this TensorRT-LLM, which lacks {', '.join(missing)}. "
            "Install a later release, or select TensorRT-LLM's own parsers."
        )
    from .parsers import ToolStage, reasoning_stage

    for name in filter(_needs_no_tokenizer, shared.offered_names("reasoning")):
        pkgutil.resolve_name(_REGISTER)(name.lower())(reasoning_stage(name))
    for name in filter(_needs_no_tokenizer, shared.offered_names("tool")):
        pkgutil.resolve_name(_TOOL_PARSERS)[name.lower()] = type(name, (ToolStage,), {"rp_name": name})


def _exists(target: str) -> bool:
    try:
        pkgutil.resolve_name(target)
    except (AttributeError, ModuleNotFoundError):
        return False
    return True


def _needs_no_tokenizer(name: str) -> bool:
    return name_key(name.removeprefix(shared.PREFIX)) not in NEED_A_TOKENIZER
