"""Split LLM output into reasoning, content and tool calls. Only the names in `__all__` are public."""

from .delegating import DelegatingParser
from .errors import GrammarError, InvalidRequestError, UnknownParserError
from .grammar.files import Grammar
from .legacy import DeltaMessage, ReasoningParser
from .manager import ParserManager, ReasoningParserManager
from .message import Delta, Message, Problem, ReasoningEnd, Span, ToolCall, ToolCallDelta
from .parser import Parser
from .registry import PluginError
from .thinking import BaseThinkingReasoningParser

__all__ = [
    "BaseThinkingReasoningParser",
    "DelegatingParser",
    "Delta",
    "DeltaMessage",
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
]
