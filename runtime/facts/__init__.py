"""What the table states of a call, without running it: shapes, dtypes, axes and aliasing.

`Facts(operator, arguments)` answers for one call. docs/table.md describes the keys behind it.
"""

from runtime.facts.calls import Facts, Typed, may_alias
from runtime.facts.matching import Labels, Unknown
from runtime.facts.notation import has_labels, may_count
from runtime.facts.widening import widened

__all__ = ["Facts", "Labels", "Typed", "Unknown", "has_labels", "may_alias", "may_count", "widened"]
