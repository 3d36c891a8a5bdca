"""Exact zeros: those that stay zero when the differentiated inputs move a little.

An exact zero times NaN or infinity is zero. Plain arithmetic gives NaN there, and is right
everywhere else. So derivatives are computed plainly, and only a NaN sends them through this
package, which runs the same formulas on values that carry a mask of their exact zeros.

| Module | Job |
|---|---|
| `masks` | The logic of masks |
| `marks` | Values with a mask, and what each operator makes of them |
| `transposition` | A tangent from a backward formula, with or without marks |
| `motion` | Which saved values stand still, so that their zeros are exact |
"""
