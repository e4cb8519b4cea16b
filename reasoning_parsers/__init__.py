"""Split LLM output into reasoning, content and tool calls. Only the names in `__all__` are public."""

from .errors import GrammarError, InvalidRequestError, UnknownParserError
from .grammar.files import Grammar
from .manager import ParserManager
from .message import Delta, Message, Problem, Span, ToolCall, ToolCallDelta
from .parser import Parser

__all__ = [
    "Delta",
    "Grammar",
    "GrammarError",
    "InvalidRequestError",
    "Message",
    "Parser",
    "ParserManager",
    "Problem",
    "Span",
    "ToolCall",
    "ToolCallDelta",
    "UnknownParserError",
]
