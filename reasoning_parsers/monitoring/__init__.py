"""What a server tells its operator about parsing: counts, log lines, captured turns, and a warning at the start.

It knows no host. A server makes one `Monitor`, and reports each finished turn to it. docs/monitoring.md is the manual.
"""

from .capture import RawTurn
from .monitor import Monitor

__all__ = ["Monitor", "RawTurn"]
