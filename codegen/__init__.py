"""The generator: a table of derivatives, checked, to readable Python."""

from codegen.diagnostics import TableError
from codegen.loading import load_derivatives
from codegen.testing import assert_current, assert_verified

__all__ = ["TableError", "assert_current", "assert_verified", "load_derivatives"]
