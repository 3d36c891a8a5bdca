"""What `python -m codegen` does with a table."""
