"""Token masks that let a model reason freely and then hold it to a constraint."""

from reasoning_parsers.structured_output.manager import StructuredOutputManager
from reasoning_parsers.structured_output.matcher import Matcher
from reasoning_parsers.structured_output.params import StructuredOutputsParams
from reasoning_parsers.structured_output.request import Request

__all__ = ["Matcher", "Request", "StructuredOutputManager", "StructuredOutputsParams"]
