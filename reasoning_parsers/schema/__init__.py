"""What the project needs to know of JSON Schema."""
