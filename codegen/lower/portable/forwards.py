"""A `forward` in NumPy, as a formula of the built-in operators that has the same value.

That holds where its differentiable inputs are floats of one dtype, which the pack sees to. What
is not known to mean the same in every framework is refused, and then runs on the host.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import sys
from typing import Any

from codegen import trees
from codegen.check import kinds
from codegen.check.catalog import Catalog
from codegen.check.kinds import kind_of
from codegen.check.marks import entries_of, is_marked
from codegen.check.statements import Statements
from codegen.check.words import BUILTINS, ERRORS
from codegen.diagnostics import Mistake, Report, TableError
from codegen.lower.lowering import numpy_may_reorder
from codegen.parse.entry import Entry
from codegen.parse.imports import root_name
from codegen.trees import Block

_REDUCED = "a, axis=None, *, keepdims=False: "
_SPREAD = "a, axis=None, *, ddof=0, keepdims=False: "
_FLAT = "a.reshape(-1).{0}(0) if axis is None else a.{0}(axis)"
# NumPy's parameters, and then the formula.
_NUMPY = {
    **{name: f"{_REDUCED}a.{name}(axis, keepdims)" for name in ("sum", "mean", "prod")},
    **{f"{a}{m}": f"{_REDUCED}a.a{m}(axis, keepdims)" for a in ("a", "") for m in ("max", "min")},
    "var": f"{_SPREAD}a.var(axis, None, keepdims, correction=ddof)",
    "std": f"{_SPREAD}sqrt(a.var(axis, None, keepdims, correction=ddof))",
    **{name: f"a, axis=None: {_FLAT.format(name)}" for name in ("cumsum", "cumprod")},
    **{name: f"a: {name}(a)" for name in ("real", "imag", "sinc", "zeros_like", "ones_like")},
    **{name: f"a: {name}(a)" for name in ("conj", "angle")},
    **{name: f"m, k=0: {name}(m, k)" for name in ("diag", "tril", "triu")},
    **dict.fromkeys(("ravel", "flatten"), "a: a.reshape(-1)"),
    **dict.fromkeys(("copy", "asarray"), "a: a"),
    "dot": "a, b: a * b if not (a.ndim and b.ndim) else a @ b if b.ndim < 3"
    " else _tensordot(a, b, [-1], [-2])",
    "inner": "a, b: inner(a, b)",
    "outer": "a, b: outer(a.reshape(-1), b.reshape(-1))",
    "kron": "a, b: kron(a, b)",
    "trace": "a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2).sum(-1)",
    "diagonal": "a, offset=0, axis1=0, axis2=1: a.diagonal(offset, axis1, axis2)",
    "where": "condition, x, y: where(condition, x, y)",
    "clip": "a, a_min, a_max: clamp(a, a_min, a_max)",
    "diff": "a, n=1, axis=-1: diff(a, n, axis)",
    "reshape": "a, shape: a.reshape(shape)",
    "transpose": "a, axes=None: a.T if axes is None else a.permute(axes)",
    "swapaxes": "a, axis1, axis2: a.transpose(axis1, axis2)",
    "moveaxis": "a, source, destination: a.movedim(source, destination)",
    "expand_dims": "a, axis: a.unsqueeze(axis)",
    "broadcast_to": "array, shape: array.expand(shape)",
    "flip": "m, axis=None: m.flip(tuple(range(m.ndim)) if axis is None else axis)",
    "roll": "a, shift, axis=None: a.roll(shift, axis)",
    "concatenate": "arrays, axis=0: cat(arrays, axis)",
    "stack": "arrays, axis=0: stack(arrays, axis)",
    "sort": "a, axis=-1: sort(a, axis)[0]",
}
_SPELLINGS = {
    "numpy": _NUMPY,
    "numpy.linalg": {
        **{name: f"a: linalg_{name}(a)" for name in ("inv", "det", "cholesky", "slogdet")},
        # With one axis fewer than `a`, it would take a stack of matrices for one of vectors.
        "solve": "a, b: linalg_solve(a, b[None] if 1 < b.ndim == a.ndim - 1 else b)",
        "norm": "x, *, axis=None, keepdims=False: sqrt((abs(x) ** 2).sum(axis, keepdims))",
    },
    "scipy.special": {
        "logsumexp": f"{_REDUCED}logsumexp(a, axis, keepdims)",
        "softmax": "x, axis: softmax(x, axis)",
        "log_softmax": "x, axis: log_softmax(x, axis)",
    },
}
_METHODS = (
    """sum mean prod max min var std cumsum cumprod conj ravel flatten copy dot trace diagonal
    clip reshape transpose swapaxes""".split()
)
# An empty tuple of axes means none to NumPy, and all to these operators.
_KEEPING = ("sum", "mean", "prod", "max", "min", "amax", "amin", "logsumexp")
_TAKING_SEVERAL = ("flip", "roll", "norm", "var", "std")
_ATTRIBUTES = ("shape", "dtype", "ndim", "T", "mT", "real", "imag")


def as_formula(entry: Entry, catalog: Catalog) -> Block | None:
    assert entry.forward is not None and catalog.built_in is not None
    resolver = _Forward(entry.forward, catalog, report := Report())
    resolver.scope = {a.name: kinds.of_argument(a) for a in entry.schema.arguments}
    resolver.is_composite, resolver.floating = True, set(floats_of(entry))
    resolver.options = resolver.scope.keys() - trees.assigned_in(entry.forward.body)
    with contextlib.suppress(TableError), report:
        body = resolver.resolve(entry.forward.body)
        if not report.diagnostics and not entry.schema.has_objects:
            return body if any(kind_of(node).is_tensor for node in trees.walk(body)) else None
    return None


def floats_of(entry: Entry) -> list[str]:
    return [argument.name for argument in entry.inputs or entry.schema.tensors]


class _Pattern(Statements):
    """Resolves a formula of `_SPELLINGS`, whose arguments are resolved already."""

    def expression(self, node: Any) -> Any:
        return node if is_marked(node, "value_kind") else super().expression(node)


class _Forward(Statements):
    floating: set[str]
    options: set[str]  # The arguments that the forward leaves as they are.

    def refusal(self, node: ast.AST) -> Mistake:
        return self.mistake(node, "this runs on the host", "")

    def is_floating(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Name | ast.Compare) or not kind_of(node).holds_tensor:
            return isinstance(node, ast.Name) and node.id in self.floating
        parts = [node.value] if isinstance(node, ast.Subscript) else trees.children(node)
        if isinstance(node, ast.IfExp):
            return all(map(self.is_floating, parts[1:]))
        return any(map(self.is_floating, parts))

    def expression(self, node: Any) -> Any:
        resolved = super().expression(node)
        computes = isinstance(resolved, ast.BinOp | ast.Call) and kind_of(resolved).holds_tensor
        is_logic = isinstance(getattr(resolved, "op", None), ast.BitAnd | ast.BitOr | ast.BitXor)
        takes_all = isinstance(getattr(resolved, "op", None), ast.MatMult) or entries_of(resolved)
        if (
            is_marked(resolved, "opaque")
            or self.catalog.own.intersection(entries_of(resolved))
            # The frameworks make single precision of integers and masks.
            or (computes and not is_logic and not self.is_floating(resolved))
            or (takes_all and isinstance(node, ast.BinOp) and not self.are_floats(resolved))
            or (isinstance(resolved, ast.Subscript) and numpy_may_reorder(resolved))
        ):
            raise self.refusal(node)
        return resolved

    def is_steady(self, node: ast.AST) -> bool:
        """A trace would keep the first value of a module's variable, or the first random draw."""
        return root_name(node) in ("np", "math") and "random" not in ast.unparse(node)

    def _name(self, node: ast.Name) -> ast.expr:
        if self.is_imported(node) and not (self.is_steady(node) or self.is_code(node)):
            raise self.refusal(node)
        return super()._name(node)

    def is_code(self, node: ast.AST) -> bool:
        value = self.imports.lookup(node)
        return callable(value) or inspect.ismodule(value)

    def are_floats(self, node: ast.AST) -> bool:
        return all(map(self.is_floating, trees.children(node)))

    def statement(self, node: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.AugAssign | ast.For):  # The first may write through an alias.
            raise self.refusal(node)
        return super().statement(node)

    def assignment(self, targets: list[ast.expr], value: ast.expr) -> ast.stmt:
        resolved: Any = super().assignment(targets, value)
        names = trees.assigned_in(targets)
        parts = getattr(resolved.value, "elts", [resolved.value])
        if all(map(self.is_floating, parts)):
            self.floating.update(names)
        elif self.floating.intersection(names) or any(map(self.is_floating, parts)):
            raise self.refusal(value)
        return resolved

    def _attribute(self, node: ast.Attribute) -> ast.expr:
        if self.is_imported(node):
            if not (self.is_steady(node) or self.is_code(node)):
                raise self.refusal(node)
        elif kind_of(owner := self.expression(node.value)).is_tensor:
            if node.attr == "size":
                return self.pattern("a.numel()", {"a": owner})
            if node.attr not in _ATTRIBUTES:
                raise self.refusal(node)
        return super()._attribute(node)

    def named_call(self, node: ast.Name, call: ast.Call) -> ast.expr:
        if node.id == "abs" and len(call.args) == 1:
            return self.pattern("abs(a)", {"a": call.args[0]})
        if node.id != "len" and any(kind_of(x).holds_tensor for x in trees.children(call)):
            raise self.refusal(node)
        if node.id not in BUILTINS and node.id not in ERRORS:
            raise self.refusal(node)
        return self.builtin_call(node, call)

    def method_call(
        self, node: ast.Attribute, receiver: ast.expr, arguments: list[Any], keywords: list[Any]
    ) -> ast.expr:
        if node.attr not in _METHODS:
            raise self.refusal(node)
        if node.attr in ("reshape", "transpose") and len(arguments) > 1:
            arguments = [kinds.typed(ast.Tuple(arguments, ast.Load()), kinds.INTS)]
        return self.spelled(node, node.attr, _NUMPY[node.attr], [receiver, *arguments], keywords)

    def imported_call(self, node: ast.Call, call: ast.Call) -> ast.expr:
        function = self.imports.lookup(node.func)
        if not any(
            kind_of(x).holds_tensor for x in (*call.args, *(k.value for k in call.keywords))
        ):
            if not self.is_steady(node.func):
                raise self.refusal(node)
        elif function is sys.modules["numpy"].einsum and not call.keywords:
            if kind_of(call.args[0]) is kinds.STR and all(map(self.is_floating, call.args[1:])):
                return self.einsum(trees.name("einsum"), call)
        else:
            for module, spellings in _SPELLINGS.items():
                for name, spelling in spellings.items():
                    if getattr(sys.modules.get(module), name, self) is function and name != "conj":
                        return self.spelled(node, name, spelling, call.args, call.keywords)
        return super().imported_call(node, call)

    def spelled(
        self, node: ast.AST, name: str, spelling: str, arguments: list[Any], keywords: list[Any]
    ) -> ast.expr:
        parameters, _, formula = spelling.partition(": ")
        signature = inspect.signature(eval(f"lambda {parameters}: 0"))
        try:
            bound = signature.bind(*arguments, **{k.arg: k.value for k in keywords})
        except TypeError:
            raise self.refusal(node) from None
        bound.apply_defaults()
        given: dict[str, Any] = {
            key: x if isinstance(x, ast.AST) else self.expression(trees.literal(x))
            for key, x in bound.arguments.items()
        }
        values = [x for key, x in given.items() if key != "condition"]
        operands = [x for v in values for x in getattr(v, "elts", [v]) if kind_of(x).holds_tensor]
        is_loose = name in ("dot", "inner", "outer", "kron", "solve") and len(operands) < 2
        is_mask = name != "where" or isinstance(given["condition"], ast.Compare | ast.BinOp)
        if is_loose or not operands or not all(map(self.is_floating, operands)) or not is_mask:
            raise self.refusal(node)
        axis = given.get("axis")
        is_option = isinstance(axis, ast.Name) and axis.id in self.options
        if is_option and name in (*_KEEPING, *_TAKING_SEVERAL):
            pass  # The pack takes an empty one to the host.
        elif axis is not None and kind_of(axis) not in (kinds.INT, kinds.NONE):
            if name in _KEEPING and not getattr(axis, "elts", None):
                formula = f"a if axis == () else {formula}"
            elif name not in (*_KEEPING, *_TAKING_SEVERAL) or not getattr(axis, "elts", None):
                raise self.refusal(node)
        return self.pattern(formula, given)

    def pattern(self, formula: str, given: dict[str, ast.expr]) -> ast.expr:
        assert self.catalog.built_in is not None
        resolver = _Pattern(self.formula, self.catalog.built_in, self.report)
        resolver.is_composite = True
        return resolver.expression(trees.folded(trees.build(formula, **given)))
