"""Our names in TensorRT-LLM's two factories. It has no entry point for them, and no way to register a tool parser."""

from __future__ import annotations

from tensorrt_llm.llmapi.reasoning_parser import register_reasoning_parser
from tensorrt_llm.serve.tool_parser.tool_parser_factory import ToolParserFactory

from .. import shared
from .parsers import ReasoningStage, ToolStage

# TensorRT-LLM gives its parsers no tokenizer.
_NEED_A_TOKENIZER = {shared.PREFIX + name for name in ("auto", "hf", "response_template", "response-template")}


def add_to_factories() -> None:
    """Must run before `tensorrt_llm.commands.serve` is imported."""
    for name in set(shared.offered_names("reasoning")) - _NEED_A_TOKENIZER:
        register_reasoning_parser(name.lower(), name=name)(ReasoningStage)
    for name in set(shared.offered_names("tool")) - _NEED_A_TOKENIZER:
        ToolParserFactory.parsers[name.lower()] = type(name, (ToolStage,), {"rp_name": name})
