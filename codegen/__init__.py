"""The generator: a table of derivatives, checked, to readable Python."""

from codegen.diagnostics import TableError
from codegen.loading import load_derivatives

__all__ = ["TableError", "load_derivatives"]
