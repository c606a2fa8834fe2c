"""Public functions, one question a file."""
