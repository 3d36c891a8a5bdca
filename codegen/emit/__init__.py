"""Lowered code laid out by the templates, formatted, and written to files."""
