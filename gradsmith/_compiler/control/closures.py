"""Makes a function of each arm and each body, so that the dispatcher says whether and when it runs.

The functions share the variables of the one that they came from, by `nonlocal`. The dispatcher is
also given a function that reads the variables which they may change, and finds their cells in it.
"""

from __future__ import annotations

import ast
import builtins
import itertools
from collections.abc import Iterable, Sequence

from gradsmith._compiler.control.jumps import exits, own_nodes, without_jumps
from gradsmith.frontend.origins import Origin, origin_of
from gradsmith.frontend.rewriting import Pass, hook, reader_of

_SEES_ITS_FRAME = frozenset(("super", "locals", "vars", "dir", "eval", "exec"))
_MAKERS = frozenset(("range", "enumerate", "zip", "reversed", "product", "ndindex", "count"))
_CONSUMERS = frozenset(("sum", "min", "max", "list", "tuple"))  # These read a generator to its end.
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)


class Closures(Pass):
    """Converts each of the user's functions, innermost first."""

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        self.generic_visit(node)
        nodes = list(own_nodes(node.body if isinstance(node.body, list) else [node.body]))
        names = {part.id for part in nodes if isinstance(part, ast.Name)}
        is_plain = not (names & _SEES_ITS_FRAME or any(isinstance(n, _SUSPENDING) for n in nodes))
        if is_plain and origin_of(self.source.filename) is Origin.USER:
            _Converter(node).convert()
        return node

    visit_Lambda = visit_FunctionDef

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        is_users = origin_of(self.source.filename) is Origin.USER
        if len(node.ops) > 1 or not isinstance(node.ops[0], ast.Is | ast.IsNot) or not is_users:
            return node
        case = ast.Constant(isinstance(node.ops[0], ast.Is))
        return hook("identical", node.left, node.comparators[0], case, at=node)


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)  # A definition, a handler or a pattern.
    return names


def _stored_into(nodes: Iterable[ast.AST]) -> set[str]:
    places = (node for node in own_nodes(nodes) if isinstance(node, ast.Subscript))
    holders = (place.value for place in places if isinstance(place.ctx, ast.Store))
    return {name.id for holder in holders for name in ast.walk(holder) if type(name) is ast.Name}


def _thunk(body: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_parameters(), body), body)


def _name(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _consumes(node: ast.AST) -> bool:
    is_known = isinstance(node, ast.Call) and getattr(node.func, "id", None) in _CONSUMERS
    return is_known and isinstance(next(iter(node.args), None), ast.GeneratorExp)  # type: ignore[attr-defined]


def _may_gather(node: ast.expr) -> bool:
    """A function or a generator inside could tell that each step has variables of its own."""
    parts = list(ast.walk(node))
    lazy = sum(isinstance(part, ast.GeneratorExp) for part in parts[1:]) - sum(
        map(_consumes, parts)
    )
    return not lazy and not any(isinstance(part, ast.Lambda | ast.NamedExpr) for part in parts)


def _only_truth(node: ast.expr) -> ast.expr:
    """In a condition, the operands of `and` and `or` need not be of one kind."""
    if isinstance(node, ast.BoolOp):
        node.values = [hook("truth", _only_truth(value), at=value) for value in node.values]
    return node


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _error(node: ast.Raise | ast.Assert) -> tuple[str, str]:
    """A built-in class and a message, for an exported module to raise in the statement's place."""
    if isinstance(node, ast.Assert):
        kind, message = "AssertionError", node.msg
    else:
        call = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc or node, [], [])  # type: ignore[arg-type]
        kind, message = getattr(call.func, "id", ""), next(iter(call.args), None)
    text = message.value if isinstance(message, ast.Constant) else ast.unparse(node)
    is_built_in = isinstance(getattr(builtins, kind, None), type)
    return kind if is_built_in else "RuntimeError", str(text)


class _Converter(ast.NodeTransformer):
    """The statements and expressions of one function."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        self.function = function
        self.numbers = itertools.count(1)

    def convert(self) -> None:
        function = self.function
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
            return
        nodes = list(own_nodes(function.body))
        self.declarations = [node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
        given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        names = _bound(function.body)
        body, self.going = without_jumps(function.body)
        self.locals = (names | _bound(body) | given).difference(
            *(declaration.names for declaration in self.declarations)
        )
        # An annotation alone makes a name local, and leaves it unbound.
        own = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1)
            for name in sorted(self.locals - given)
        ]
        function.body = [*self._declared(), *own, *self._block(body)]

    def _declared(self) -> list[ast.stmt]:
        return [type(declaration)(declaration.names) for declaration in self.declarations]

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(block, [])
        self.generic_visit(module)
        return module.body

    def _staged(
        self,
        how: str,
        node: ast.If | ast.For | ast.While,
        given: Sequence[ast.expr],
        *blocks: tuple[list[ast.stmt], Sequence[str]],
    ) -> list[ast.stmt]:
        """A function for each block and its parameters, and the call that hands them over."""
        statements = [statement for block, _ in blocks for statement in block]
        shared = sorted((_bound(statements) | _stored_into(statements)) & self.locals)
        made: list[ast.stmt] = []
        for block, parameters in blocks:
            head = [*self._declared(), *([ast.Nonlocal(shared)] if shared else [])]
            name, body = f"{how}.{next(self.numbers)}", [*head, *self._block(block), ast.Pass()]
            function = ast.FunctionDef(name, _parameters(*parameters), body, [])
            made.append(ast.copy_location(function, node))
            given = [*given, ast.Name(name, ast.Load())]
        at = node.iter if isinstance(node, ast.For) else node.test
        call = hook(how, *given, reader_of(shared, at), at=at)
        return [*made, ast.copy_location(ast.Expr(call), at)]

    def _condition(self, node: ast.expr) -> ast.expr:
        converted: ast.expr = self.visit(_only_truth(node))
        return converted

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        for case, arm in ((True, node.body), (False, node.orelse)):
            if arm and isinstance(arm[-1], ast.Raise) and not exits(arm):
                test, error = self._condition(node.test), _error(arm[-1])
                node.test = hook("required", test, ast.Constant(not case), *error, at=node.test)
                node.body, node.orelse = self._block(node.body), self._block(node.orelse)
                return node
        if exits([node]):
            return self.generic_visit(node)
        test = self._condition(node.test)
        return self._staged("branch", node, [test], (node.body, ()), (node.orelse, ()))

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        error = _error(node)
        test = self._condition(node.test)
        node.test = hook("required", test, ast.Constant(True), *error, at=node.test)
        return node

    def visit_While(self, node: ast.While) -> ast.AST | list[ast.stmt]:
        if exits(node.body) or node.orelse:
            return self.generic_visit(node)
        test = ast.copy_location(ast.Return(_only_truth(node.test)), node.test)
        return self._staged("repeat", node, [], ([test], ()), (node.body, ()))

    def visit_For(self, node: ast.For) -> ast.AST | list[ast.stmt]:
        if exits(node.body) or node.orelse:
            return self.generic_visit(node)
        first = ast.copy_location(ast.Assign([node.target], _name("item.")), node)
        going = _name(self.going[node]) if node in self.going else None
        step = [first, *node.body, ast.copy_location(ast.Return(going), node)], ["item."]
        return self._staged(
            "each", node, [self._course(node.iter), ast.Constant(bool(going))], step
        )

    def _course(self, items: ast.expr) -> ast.expr:
        """What a `for` goes over."""
        function = getattr(items, "func", None)
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if not isinstance(items, ast.Call) or name not in _MAKERS:
            return self.visit(items)
        call = hook("steps", self.visit(items.func), *map(self._course, items.args), at=items)
        call.keywords = [*map(self.visit, items.keywords)]
        return call

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """Each step is a function that appends. Its own comprehension binds the variables."""
        if not _may_gather(node):
            return self.generic_visit(node)  # type: ignore[return-value]
        append = ast.Attribute(_name("items."), "append", ast.Load())
        work: ast.expr = ast.copy_location(ast.Call(append, [self.visit(node.elt)], []), node.elt)
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                work = hook(
                    "choice",
                    self._condition(test),
                    _thunk(work),
                    _thunk(ast.Constant(None)),
                    at=test,
                )
            once = ast.comprehension(clause.target, ast.Tuple([_name("item.")], ast.Load()), [], 0)
            step = ast.Lambda(
                _parameters("item."), ast.copy_location(ast.ListComp(work, [once]), node)
            )
            given = self._course(clause.iter), ast.Constant(False), ast.copy_location(step, node)
            work = hook("each", *given, reader_of((), node), at=clause.iter)
        return hook(
            "gathered", ast.copy_location(ast.Lambda(_parameters("items."), work), node), at=node
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not (_consumes(node) and _may_gather(node.args[0])):
            return self.generic_visit(node)
        items, *rest = node.args
        call = hook("consumed", node.func, self.visit_ListComp(items), *map(self.visit, rest), at=node)  # type: ignore[arg-type]
        call.keywords = [*map(self.visit, node.keywords)]
        return call

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _bound([node]):
            return self.generic_visit(node)
        arms = (_thunk(self.visit(arm)) for arm in (node.body, node.orelse))
        return hook("choice", self._condition(node.test), *arms, at=node.test)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if _bound([node]):
            return self.generic_visit(node)
        *others, result = map(self.visit, node.values)
        for value in reversed(others):
            decides = ast.Constant(isinstance(node.op, ast.Or))
            result = hook("unless", value, decides, _thunk(result), at=value)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return hook("negation", self._condition(node.operand), at=node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `a < b and b < c`, if nothing comes of reading `b` twice."""
        sides = [node.left, *node.comparators]
        if len(sides) == 2 or not all(isinstance(side, ast.Name) for side in sides[1:-1]):
            return self.generic_visit(node)
        pairs = zip(sides, node.ops, sides[1:], strict=False)
        tests = [ast.copy_location(ast.Compare(a, [sign], [b]), node) for a, sign, b in pairs]
        return self.visit_BoolOp(ast.BoolOp(ast.And(), [*tests]))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A name that is `nonlocal` can have no annotation."""
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_Global(self, node: ast.stmt) -> ast.AST:
        return ast.copy_location(ast.Pass(), node)

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_Nonlocal = visit_Global
    visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = visit_FunctionDef
