"""The tangent of one call. `runtime.autograd.forward_mode` decides when one is needed.

The rules stand once, in `rules`, and serve any values. The other modules apply the same rules and
the same generated bodies to plain arrays, with less bookkeeping. Each gives a call up to the one
before it in this table wherever it is unsure.

| Module | Job |
|---|---|
| `rules` | The tangent from `result`, from `kind` or `factors`, or from the backward formula |
| `short_paths` | Plain, real values of which nothing is recorded |
| `diagonals` | Numbers and short vectors under a pointwise operator |
| `multilinear` | The same under a linear operator or a product |
"""
