"""Reads chat templates by what they render. Private, but for `reasoning_parsers.detect`."""
