"""Decoding constraints: what a request asks for, and what is derived from a format for tool calls."""
