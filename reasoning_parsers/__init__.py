"""Split LLM output into reasoning, content and tool calls. Only the names in `__all__` are public."""

from .errors import GrammarError, InvalidRequestError, UnknownParserError
from .grammar.files import Grammar
from .legacy import DeltaMessage, ReasoningParser
from .manager import ParserManager
from .message import Delta, Message, Problem, ReasoningEnd, Span, ToolCall, ToolCallDelta
from .parser import Parser

__all__ = [
    "Delta",
    "DeltaMessage",
    "Grammar",
    "GrammarError",
    "InvalidRequestError",
    "Message",
    "Parser",
    "ParserManager",
    "Problem",
    "ReasoningEnd",
    "ReasoningParser",
    "Span",
    "ToolCall",
    "ToolCallDelta",
    "UnknownParserError",
]
