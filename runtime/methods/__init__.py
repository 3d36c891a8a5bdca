"""Tensor's hand-written methods, as one mixin for each topic.

They need the engine and the operators, which need Tensor. So Tensor does not inherit them at run
time: importing this package copies them onto it. Type checkers see them in `runtime.attached`.
The mixins declare `self: Tensor`, so that their bodies are checked. mypy objects to that in a base
class, and the first line of each file turns the objection off.
"""

from runtime.methods.arithmetic import Arithmetic
from runtime.methods.autograd import Autograd
from runtime.methods.casts import Casts
from runtime.methods.construction import Construction
from runtime.methods.conversion import Conversion
from runtime.methods.indexing import Indexing
from runtime.methods.layout import Layout
from runtime.methods.queries import Queries
from runtime.methods.sampling import Sampling
from runtime.methods.ufuncs import NumPyProtocols
from runtime.tensor import Tensor


class HandWritten(
    Arithmetic,
    Autograd,
    Casts,
    Construction,
    Conversion,
    Indexing,
    Layout,
    NumPyProtocols,
    Queries,
    Sampling,
):
    """Every method of Tensor but the table's, and those that read its metadata."""


def _attach() -> None:
    bookkeeping = {*vars(HandWritten), "__dict__", "__weakref__", "__annotations__"}
    for mixin in HandWritten.__mro__[1:-1]:
        for name, member in vars(mixin).items():
            if name not in bookkeeping:
                setattr(Tensor, name, member)


_attach()
