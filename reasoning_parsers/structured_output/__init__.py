"""Token masks that let a model reason freely and then hold it to a constraint."""

from ..constraints.params import StructuredOutputsParams
from .manager import StructuredOutputManager
from .matcher import Matcher
from .request import Request

__all__ = ["Matcher", "Request", "StructuredOutputManager", "StructuredOutputsParams"]
