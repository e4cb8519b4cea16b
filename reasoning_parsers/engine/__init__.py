"""A format compiled to states, and the stream that walks them. Private."""
