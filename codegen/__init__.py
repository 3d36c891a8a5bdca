"""The generator: a table of derivatives, checked, to readable Python."""

from codegen.analyse.loading import load_derivatives
from codegen.commands.testing import assert_current, assert_verified
from codegen.diagnostics import TableError

__all__ = ["TableError", "assert_current", "assert_verified", "load_derivatives"]
