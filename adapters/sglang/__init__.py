"""SGLang's entry point. SGLang logs what a plugin raises and goes on, so this cannot stop a server."""

from __future__ import annotations

import functools

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser

from .. import shared
from . import patches
from .detectors import ReasoningDetector, ToolDetector


@functools.cache
def register() -> None:
    """Offers our names to SGLang. No grammar is compiled until one is selected."""
    for name in shared.offered_names("reasoning"):
        ReasoningParser.DetectorMap.setdefault(name.lower(), type(name, (ReasoningDetector,), {"rp_name": name}))
    for name in shared.offered_names("tool"):
        FunctionCallParser.ToolCallParserEnum.setdefault(name, type(name, (ToolDetector,), {"rp_name": name}))
    patches.hook_entry_points()
