"""A table's bytes to entries, whose schemas and formulas know their place in the file."""
