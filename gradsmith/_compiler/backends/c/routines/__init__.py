"""The calls whose steps no fact of the table gives.

Each routine stands under the patterns that choose it, and importing its module enters it in one of
the tables of `rules`. Most fill a template in `c/` with the call's shapes, as constants.
"""

from gradsmith._compiler.backends.c.routines import (  # noqa: F401
    attention,
    copies,
    lookups,
    matrices,
    numbers,
    products,
    recurrent,
    rows,
    windows,
)
