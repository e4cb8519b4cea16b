"""What is derived from a shape, beside the parser."""
