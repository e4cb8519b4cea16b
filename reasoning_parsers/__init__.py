"""Split LLM output into reasoning, content and tool calls."""
