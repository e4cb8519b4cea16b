"""SGLang's entry point."""

from .detectors import register

__all__ = ["register"]
