"""Split LLM output into reasoning, content and tool calls. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from .completion import CompletionWriter, Usage
from .errors import GrammarError, InvalidRequestError, PluginError, UnknownParserError
from .grammar.files import Grammar
from .legacy.delegating import DelegatingParser
from .legacy.interface import DeltaMessage, ReasoningParser
from .legacy.thinking import BaseThinkingReasoningParser
from .manager import ParserManager, ReasoningParserManager
from .message import Delta, Message, Problem, ReasoningEnd, Span, ToolCall, ToolCallDelta
from .parser import Parser

if TYPE_CHECKING:
    from .detection.ranking import Detection, detect
else:

    def __getattr__(name):
        """Few need detection, and it would slow every start."""
        if name not in ("Detection", "detect"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .detection import ranking

        return getattr(ranking, name)


__version__ = "0.2.0"

__all__ = [
    "BaseThinkingReasoningParser",
    "CompletionWriter",
    "DelegatingParser",
    "Delta",
    "DeltaMessage",
    "Detection",
    "Grammar",
    "GrammarError",
    "InvalidRequestError",
    "Message",
    "Parser",
    "ParserManager",
    "PluginError",
    "Problem",
    "ReasoningEnd",
    "ReasoningParser",
    "ReasoningParserManager",
    "Span",
    "ToolCall",
    "ToolCallDelta",
    "UnknownParserError",
    "Usage",
    "detect",
]
