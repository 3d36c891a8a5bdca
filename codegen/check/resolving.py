"""What each sort of formula can see, and what it must give: composites, tangents and gradients."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from codegen import trees
from codegen.check import kinds
from codegen.check.catalog import Catalog
from codegen.check.expressions import constant_index
from codegen.check.kinds import TENSOR, Kind, kind_of
from codegen.check.marks import is_marked
from codegen.check.statements import Statements
from codegen.diagnostics import Mistake, Report, counted
from codegen.parse.entry import Derivative, Entry
from codegen.parse.schema import Argument
from codegen.parse.syntax import Formula
from codegen.trees import Block

_ZEROS = ("zeros", "zeros_like", "new_zeros")


def _resolver(formula: Formula, entry: Entry, catalog: Catalog, report: Report) -> Statements:
    resolver = Statements(formula, catalog, report)
    resolver.scope = {a.name: kinds.of_argument(a) for a in entry.schema.arguments}
    return resolver


def _derivative_resolver(
    formula: Formula, entry: Entry, catalog: Catalog, report: Report
) -> Statements:
    """A derivative sees the outputs too."""
    resolver = _resolver(formula, entry, catalog, report)
    outputs = entry.schema.outputs
    kind = kinds.list_of(TENSOR) if entry.schema.returns_list else TENSOR
    made = dict.fromkeys(entry.schema.objects, kinds.MADE)
    resolver.scope = dict.fromkeys(outputs, kind) | made | resolver.scope
    names = " or ".join(f"`{name}`" for name in outputs)
    resolver.absent["result"] = "there is no `result` in this entry", f"write {names}"
    return resolver


def resolve_composite(formula: Formula, entry: Entry, catalog: Catalog, report: Report) -> Block:
    resolver = _resolver(formula, entry, catalog, report)
    resolver.is_composite = True
    hint = "write the value; it is differentiated through its parts"
    resolver.absent["grad"] = "there is no `grad` in a composite", hint
    body = resolver.resolve(formula.body)
    for node in trees.walk(body):
        if is_marked(node, "opaque"):
            name = ast.unparse(node.func)
            called = [call.func for call in trees.walk(formula.body) if isinstance(call, ast.Call)]
            raise resolver.mistake(
                next((function for function in called if ast.unparse(function) == name), node),
                f"`{name}` is not an operator, so a composite cannot be differentiated through it",
                "give it an entry with a `forward` and a derivative",
            )
    if formula is entry.composite:
        _check_returns(resolver, body, entry.schema.results, "output")
    return body


def composite_of(entry: Entry, catalog: Catalog) -> Block | None:
    """An entry's composite, resolved for the sake of a caller. None if it has a mistake."""
    home = catalog.home(entry)
    key = ("composite", entry)
    if key not in home.memo:
        home.memo[key] = None
        report = Report()
        with report:
            assert entry.composite is not None
            body = resolve_composite(entry.composite, entry, home, report)
            home.memo[key] = None if report.diagnostics else body
    return home.memo[key]


def resolve_tangent(entry: Entry, catalog: Catalog, report: Report) -> Block:
    assert entry.tangent is not None
    resolver = _derivative_resolver(entry.tangent, entry, catalog, report)
    for argument in entry.schema.tensors:
        name, tangent = argument.name, f"{argument.name}_t"
        resolver.absent[f"{name}_p"] = f"unknown name `{name}_p`", f"write `{name}` for the value"
        if argument not in entry.inputs:
            message = f"there is no `{tangent}`, since `{name}` is not differentiable"
            resolver.absent[tangent] = message, f"drop its term, or give `{name}` a formula"
        elif tangent in resolver.scope:
            message = f"the tangent `{tangent}` clashes with an argument of that name"
            raise Mistake(entry.tangent.text.whole, message, "rename the argument")
        else:
            resolver.scope[tangent] = kinds.of_argument(argument)
    tangents = [f"{argument.name}_t" for argument in entry.inputs]
    hint = "write " + " or ".join(f"`{tangent}`" for tangent in tangents)
    for name in ("grad", "grads"):
        resolver.absent[name] = f"there is no `{name}` in a forward-mode formula", hint
    mistakes = len(report.diagnostics)
    body = resolver.resolve(entry.tangent.body)
    if len(report.diagnostics) == mistakes and _ignores(body, tangents):
        message = "this forward-mode formula uses no tangent"
        report.add(entry.tangent.text.whole, message, hint, is_runnable=True)
    elif len(report.diagnostics) == mistakes:
        _check_tangents_used(entry, body, report)
    outputs = zip(entry.schema.outputs, entry.schema.returns, strict=True)
    moving = [output for name, output in outputs if name in entry.differentiable_outputs]
    _check_returns(resolver, body, moving, "differentiable output")
    return body


def _check_tangents_used(entry: Entry, body: Block, report: Report) -> None:
    """An input that has a gradient moves the result, so a formula without its tangent is wrong."""
    assert entry.tangent is not None
    used = trees.names_in(body)
    for derivative in entry.derivatives:
        name, *others = derivative.inputs
        words = set(trees.names_in(derivative.formula.body))
        is_nonzero = not words.isdisjoint(("grad", "grads")) and words.isdisjoint(_ZEROS)
        if is_nonzero and not others and f"{name}_t" not in used:
            message = f"`{name}` has a gradient, but this formula does not use `{name}_t`"
            hint = "add its term, or remove `result`, and forward mode is derived"
            report.add(entry.tangent.text.whole, message, hint, is_runnable=True)


def resolve_gradient(
    derivative: Derivative, entry: Entry, catalog: Catalog, report: Report
) -> Block:
    formula = derivative.formula
    resolver = _derivative_resolver(formula, entry, catalog, report)
    resolver.scope["grad_input_mask"] = Kind("tuple", (kinds.BOOL,) * len(derivative.inputs))
    if entry.has_several_grads:
        resolver.scope["grads"] = kinds.list_of(TENSOR)
        message = "`grad` cannot serve an operator with several differentiable outputs"
        resolver.absent["grad"] = message, "write `grads[0]`, `grads[1]` and so on"
    else:
        resolver.scope["grad"] = TENSOR
        message = "`grads` is for several differentiable outputs, and this operator has one"
        resolver.absent["grads"] = message, "write `grad`"
    for name in derivative.inputs:
        message = f"there is no `{name}_t` in a gradient formula"
        resolver.absent[f"{name}_t"] = message, "a forward-mode formula goes under `result`"
    mistakes = len(report.diagnostics)
    written = formula.body
    if entry.has_several_grads and not entry.schema.returns_list:
        count = len(entry.differentiable_outputs)
        _check_bounds(formula, count, report)
        if "grads" not in (*trees.assigned_in(written), *trees.mutated_in(written)):
            written = tuple(_with_numbered_grads(statement, count) for statement in written)
    body = resolver.resolve(written)
    if len(report.diagnostics) == mistakes:
        arguments = {argument.name: argument for argument in entry.schema.arguments}
        _check_returns(resolver, body, [arguments[name] for name in derivative.inputs], "input")
        _check_uses_grad(derivative, entry, body, report)
    return body


def _grads_index(node: ast.AST) -> int | None:
    match node:
        case ast.Subscript(ast.Name("grads"), index):
            return constant_index(index)
    return None


def _with_numbered_grads(node: Any, count: int) -> Any:
    """`a, b = grads` and `grads[-1]` by number, so that each missing one can be a symbolic zero."""
    match node:
        case ast.Assign(targets=[ast.Tuple()], value=ast.Name("grads")):
            copy = trees.copied(node)
            copy.value = trees.build("".join(f"grads[{at}]," for at in range(count)))
            return copy
    position = _grads_index(node)
    if position is not None and -count <= position < 0:
        return ast.copy_location(trees.build(f"grads[{position + count}]"), node)
    return trees.rebuilt(node, lambda child: _with_numbered_grads(child, count))


def _check_bounds(formula: Formula, count: int, report: Report) -> None:
    for node in trees.walk(formula.body):
        position = _grads_index(node)
        if position is not None and not -count <= position < count:
            hint = f"there are {count} differentiable outputs, so the last is `grads[{count - 1}]`"
            report.add(formula.span(node), f"`grads[{position}]` is out of bounds", hint)


def _check_returns(
    resolver: Statements, body: Block, wanted: Sequence[Argument], what: str
) -> None:
    """Each `return` gives a value for each of `wanted`: a list for a list, and else one tensor."""
    count = len(wanted)
    for node in trees.walk(body):
        if not isinstance(node, ast.Return) or node.value is None:
            continue
        kind = kind_of(node.value)
        items = kind.items if kind.name == "tuple" else (kind,) if kind is TENSOR else None
        if count == 1 and (wanted[0].is_list or items is None or len(items) == 1):
            items = (kind,)
        if items is None:
            continue
        if len(items) != count:
            message = f"this gives {counted(len(items), 'value')}, for {counted(count, what)}"
            hint = f"return a tuple of {count}" if count > 1 else "return one tensor"
            raise resolver.mistake(node, message, hint)
        for item, argument in zip(items, wanted, strict=True):
            name = f"`{argument.name or 'result'}`"
            if argument.is_list and item is TENSOR:
                message = f"this gives one tensor, and {name} is a list"
                raise resolver.mistake(node, message, "return a list, with an item for each")
            if argument.type in ("Tensor", "Tensor?") and item.is_sequence:
                message = f"this gives a {'tuple' if item.name == 'tuple' else 'list'}"
                message += f", and {name} is one tensor"
                raise resolver.mistake(node, message, "return the tensor itself")


def _ignores(body: Block, incoming: Sequence[str]) -> bool:
    """A derivative is linear in what comes in, so one that does not read it can only be zero."""
    nodes = trees.walk(body)
    returned = {kind_of(n.value) for n in nodes if isinstance(n, ast.Return) and n.value}
    return not (
        returned == {kinds.NONE}
        or any(getattr(node, "id", None) in incoming for node in nodes)
        or any(getattr(node, "attr", None) in _ZEROS for node in nodes)
    )


def _check_uses_grad(derivative: Derivative, entry: Entry, body: Block, report: Report) -> None:
    if not _ignores(body, ("grad", "grads")):
        return
    incoming = "grads[0]" if entry.has_several_grads else "grad"
    zero = f"zeros_like({derivative.inputs[0]})"
    report.add(
        derivative.formula.text.whole,
        f"this formula does not use `{incoming}`",
        f"multiply by `{incoming}`; for a zero gradient, write `{zero}`",
        is_runnable=True,
    )


def check_grads_used(entry: Entry, report: Report) -> None:
    """A second output whose gradient no formula reads would be cut off silently."""
    formulas = [d.formula for d in entry.derivatives if d.refusal is None]
    if not entry.has_several_grads or entry.schema.returns_list or not formulas:
        return
    outputs = entry.differentiable_outputs
    nodes = trees.walk([statement for formula in formulas for statement in formula.body])
    indices = [position for node in nodes if (position := _grads_index(node)) is not None]
    mentions = sum(isinstance(node, ast.Name) and node.id == "grads" for node in nodes)
    if not indices or mentions > len(indices):
        return  # It is used whole, or by a computed index.
    read = {position % len(outputs) for position in indices}
    unread = next((at for at in range(len(outputs)) if at not in read), None)
    if unread is not None:
        used = " and ".join(f"`grads[{at}]`" for at in sorted(read))
        report.add(
            formulas[0].text.whole,
            f"only {used} is used, so the output `{outputs[unread]}` would get no gradient",
            f"add the term in `grads[{unread}]`; or mark that output false in "
            "`output_differentiability`, and write `grad`",
            is_runnable=read != {0},
        )
