"""The one way in which the compiler knows an operator by name: a rule with a pattern.

A pattern is written as a Python expression, such as `add.Tensor(x, neg(y), 1)`:

- `add(...)` fits a call of any overload of that built-in operator or primitive, `add.Tensor(...)`
  only that overload, and `(add | sub)(...)` either. Arguments at the end may be left out, and at the
  top so may the brackets.
- A call among the arguments fits a value that is the first output of such a call.
- A name fits anything and is bound to it, and where it stands again it fits only the same value, or an
  equal option. `_` binds nothing. `(y := neg(x))` binds the value that the inner call gives.
- A literal fits an equal argument of the same type.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Generic, TypeGuard, TypeVar

from gradsmith._compiler.ir import primitives
from gradsmith._compiler.ir.editing import substituted, uses, without_dead_code
from gradsmith._compiler.ir.graphs import Call, Graph, Node, Value, key_of
from runtime.operators.operator import Operator

Makers = Mapping[Value, Node]  # The node that defines each value that a pattern may look through.
Bindings = dict[str, Any]
_Test = Callable[[Any, Makers, Bindings], bool]
_Result = TypeVar("_Result")
_NOTHING: Makers = MappingProxyType({})

NAMED: set[str] = set()  # Every operator in any pattern, so that a test can find a misspelt one.


@functools.lru_cache(maxsize=1024)
def _names_of(operator: Operator) -> frozenset[str]:
    """A pack's operator has none, whatever it is called."""
    is_known = operator.built_in or primitives.BY_NAME.get(operator.name) is operator
    return frozenset((operator.built_in, operator.name) if is_known else ())


class Pattern:
    def __init__(self, text: str | ast.expr) -> None:
        tree = ast.parse(text, mode="eval").body if isinstance(text, str) else text
        head, arguments = (tree.func, tree.args) if isinstance(tree, ast.Call) else (tree, [])
        self.names = frozenset(ast.unparse(head).split(" | "))
        self._tests = [_test(argument) for argument in arguments]
        NAMED.update(self.names)

    def is_for(self, operator: Operator) -> bool:
        return not self.names.isdisjoint(_names_of(operator))

    def fits(
        self, node: Node | None, makers: Makers = _NOTHING, bound: Bindings | None = None
    ) -> TypeGuard[Call]:
        """`bound` has what some names must be, and gets what the others are."""
        if not isinstance(node, Call) or self.names.isdisjoint(_names_of(node.operator)):
            return False
        bound = {} if bound is None else bound
        for test, argument in zip(self._tests, node.arguments, strict=False):
            if not test(argument, makers, bound):
                return False
        return len(self._tests) <= len(node.arguments)


def _test(tree: ast.expr) -> _Test:
    match tree:
        case ast.Name("_"):
            return lambda argument, makers, bound: True
        case ast.Name(name):

            def is_bound(argument: object, makers: Makers, bound: Bindings) -> bool:
                first = bound.setdefault(name, argument)
                return first is argument or key_of(first) == key_of(argument)

            return is_bound
        case ast.NamedExpr(target, value):
            binds, inner = _test(target), _test(value)
            return lambda *given: inner(*given) and binds(*given)
        case ast.Call():
            pattern = Pattern(tree)

            def is_made(argument: object, makers: Makers, bound: Bindings) -> bool:
                maker = makers.get(argument) if isinstance(argument, Value) else None
                is_first = maker is not None and maker.outputs[0] is argument
                return is_first and pattern.fits(maker, makers, bound)

            return is_made
    key = key_of(ast.literal_eval(tree))
    return lambda argument, makers, bound: key_of(argument) == key


class Rules(Generic[_Result]):
    """Functions that each say what to make of the calls that fit a pattern.

    A rule takes the call, whatever else `apply` was given, and the pattern's names as keywords. If
    it returns None, the next rule that fits is tried.
    """

    def __init__(self) -> None:
        self._rules: list[tuple[Pattern, Callable[..., _Result | None]]] = []
        self._for = functools.lru_cache(maxsize=1024)(self._find)

    def on(
        self, *patterns: str
    ) -> Callable[[Callable[..., _Result | None]], Callable[..., _Result | None]]:
        def register(rule: Callable[..., _Result | None]) -> Callable[..., _Result | None]:
            self._rules += [(Pattern(pattern), rule) for pattern in patterns]
            self._for.cache_clear()
            return rule

        return register

    def _find(self, operator: Operator) -> list[tuple[Pattern, Callable[..., _Result | None]]]:
        return [rule for rule in self._rules if rule[0].is_for(operator)]

    def covers(self, node: Node) -> bool:
        """Whether there is any rule for the node's operator."""
        return isinstance(node, Call) and bool(self._for(node.operator))

    def apply(self, call: Call, *context: object, makers: Makers = _NOTHING) -> _Result | None:
        for pattern, rule in self._for(call.operator):
            bound: Bindings = {}
            if pattern.fits(call, makers, bound):
                if (result := rule(call, *context, **bound)) is not None:
                    return result
        return None


class Rewriting:
    """One walk over a graph. Its rules are given this, and give a call's value or other calls."""

    def __init__(self, rules: Rules[Value | list[Call]], graph: Graph) -> None:
        self.rules, self.uses = rules, uses(graph)
        self.makers: dict[Value, Node] = {}
        self.names: dict[Value, Value] = {}
        self.nodes: list[Node] = []

    def add(self, node: Node) -> None:
        node = substituted(node, self.names)
        found = self.rules.apply(node, self, makers=self.makers) if isinstance(node, Call) else None
        if found is None:
            self.makers.update(dict.fromkeys(node.outputs, node))
            self.nodes.append(node)
        elif isinstance(found, Value):
            self.names[node.outputs[0]] = found
            self.uses[found] += self.uses[node.outputs[0]]
        else:
            for part in found:
                self.add(part)


def rewritten(rules: Rules[Value | list[Call]], graph: Graph) -> Graph:
    """The graph with the rules applied to its own calls, and again to those that they give."""
    if not any(map(rules.covers, graph.nodes)):
        return graph
    walk = Rewriting(rules, graph)
    for node in graph.nodes:
        walk.add(node)
    if tuple(walk.nodes) == graph.nodes:
        return graph
    outputs = tuple([walk.names.get(value, value) for value in graph.outputs])
    return without_dead_code(Graph(graph.inputs, tuple(walk.nodes), outputs))
