"""The emitter for people: the user's names, the user's lines as comments, and plain NumPy."""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
import keyword
import re
import sys
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradsmith._compiler import ir
from gradsmith._compiler.backends.export import constants, idioms, solvers
from gradsmith._compiler.backends.export.names import share_names
from gradsmith._compiler.backends.export.vendoring import Vendor, names_in
from gradsmith._compiler.backends.python.emitter import Emitter
from gradsmith._compiler.backends.python.liveness import Liveness
from gradsmith._compiler.backends.python.spelling import (
    ATOM,
    COMPARISON,
    Text,
    called,
    dtype_name,
    is_double,
    literal,
    number,
)
from gradsmith._compiler.backends.python.templates import Template
from gradsmith._compiler.ir import origins, primitives, recipes
from gradsmith._compiler.passes.ordering import TURN
from runtime.dispatch.formulas import Contiguous
from runtime.errors import BadValue
from runtime.operators.operator import Operator
from runtime.tensor import Tensor

_MODULES = "np", "math", "sp", "scipy", "kernels"
_RESERVED = {*dir(builtins), *keyword.kwlist, *_MODULES, "value_and_grad", "rng"}
_OWN = names_in("", "import math\nimport numpy as np\nfrom runtime import kernels")

_AGAIN = (
    "# Backward again, for a NaN may be zero times infinity. An element that was not selected, or",
    "# that has a constant factor of zero, adds nothing, whatever else it is multiplied by.",
)
REQUIRE = """
def _require(holds, line):
    if not holds:
        raise ValueError(
            f"a size that depends on values is not as it was when this was exported, at: {line}"
        )
"""


def one_line(text: str) -> str:
    """Text that is safe in a comment."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


class Readable(Emitter):
    returned: Callable[[Sequence[Text]], str]  # The statement that gives a value and its gradients.

    def __init__(self, graph: ir.Graph, parts: Mapping[ir.Value, constants.Part]) -> None:
        super().__init__(graph.nodes)
        share_names(graph)
        self.parts = parts
        self.statement_at = functools.cache(origins.statement_at)
        self.vendor = Vendor()
        self.taken = set(_RESERVED)
        self.numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self.constants: dict[ir.Value, Text] = {}
        self.small: list[str] = []  # The statements that define constants.
        self.large: list[tuple[str, ir.Value, str]] = []  # Each with the line that first reads it.
        self.functions: dict[Operator, str] = {}
        self.helpers: dict[str, Any] = {}  # Definitions, by their text without a name.
        self.templates: dict[Any, Template] = {}
        self.origin: ir.Origin | None = None
        self.quoted = ""
        self.waiting: list[str] = []  # Comments, to be written when there is code for them.
        self.is_backward = self.draws = self.checks = False

    def name(self, value: ir.Value | str) -> str:
        wish = value if isinstance(value, str) else value.name
        wish = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wish or "")).lstrip("_")
        if wish.isidentifier() and wish not in self.taken:
            name = wish
        else:
            stem = f"{wish}_" if wish.isidentifier() else "g" if self.is_backward else "t"
            stem = "n" if type(value) is ir.Size else stem
            names = (f"{stem}{count}" for count in self.numbers[stem])
            name = next(name for name in names if name not in self.taken)
        self.taken.add(name)
        return name

    def release(self, name: str) -> None:
        self.taken.discard(name)
        self.holders.pop(name, None)

    def foreign(self, thing: object) -> Text:
        if isinstance(thing, np.dtype):
            return called("np.dtype", dtype_name(thing))
        if isinstance(thing, np.random.Generator):
            self.draws = True
            return Text("rng", ATOM)
        if not isinstance(thing, ir.Value):
            raise BadValue(f"export: a {type(thing).__name__} cannot be written as source")
        if not thing.shape:
            return called(dtype_name(thing.dtype), constants.element(thing.constant))
        if thing in self.parts:
            whole, suffix = self.parts[thing]
            return Text(f"{self.foreign(whole)}{suffix}")
        if thing not in self.constants:
            name = self.name(thing.name or "constant")
            self.constants[thing] = Text(name, ATOM)
            if constants.is_argument(thing):
                self.large.append((name, thing, self.quoted))
            else:
                self.small.append(constants.definition(name, thing.constant))
        return self.constants[thing]

    def function(self, node: ir.Call) -> str:
        operator = node.operator
        if operator not in self.functions:
            parameters, body, imports = operator.source or self._foreign_source(operator)
            text = f"def f({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}"
            tree = self.vendor.resolved(ast.parse(text), names_in("", "\n".join(imports))).body[0]
            key = ast.unparse(tree)
            if key not in self.helpers:
                role = "forward" if operator.source else "backward"
                tree.name = "_" + self.name(f"{operator.name}_{role}")
                self.helpers[key] = tree
            self.functions[operator] = self.helpers[key].name
        return self.functions[operator]

    def _foreign_source(self, operator: Operator) -> tuple[tuple[str, ...], str, tuple[str, ...]]:
        """What a formula's call into other code would be as a `forward`."""
        if operator.foreign is None:
            raise BadValue(f"export: cannot find the source of {operator.name}")
        function, arguments, keywords = operator.foreign
        order = ', order="C"' * isinstance(function, Contiguous)
        function = function.function if order else function
        name = getattr(function, "__name__", "")
        modules = getattr(function, "__module__", None) or "", "scipy.special", "numpy"
        homes = [home for home in modules if getattr(sys.modules.get(home), name, None) is function]
        if not homes:
            raise BadValue(f"export: cannot find the source of {function!r}, in {operator.name}")
        home = re.sub(r"^((?:numpy|scipy)\b.*?)\._.*", r"\1", homes[0])
        home = home if getattr(sys.modules[home], name, None) is function else homes[0]
        places = itertools.count()

        def other(item: object) -> Text:
            if not isinstance(item, Tensor):
                return self.foreign(item)
            return Text(f"np.asarray(arrays[{next(places)}]{order})")

        given = [literal(item, other).code for item in arguments]
        given += [f"{key}={literal(item, other)}" for key, item in keywords.items()]
        body = (
            f"found = {home}.{name}({', '.join(given)})\n"
            "return [np.asarray(x) for x in (found if isinstance(found, tuple | list) else [found])]"
        )
        self.taken.add(home.partition(".")[0])
        return ("arrays",), body, (f"import {home}",)

    def filled(self, node: ir.Call, template: Template, arguments: list[Any]) -> str:
        """The names in a template are those of its own table, so they are resolved first."""
        if (node.operator, template) not in self.templates:
            assert node.operator.source is not None
            holes = [_Hole(at) for at in range(len(arguments))]
            tree = ast.parse(template.code.format(*holes), mode="eval")
            names = names_in("", "\n".join(node.operator.source[2]))
            code = ast.unparse(self.vendor.resolved(tree, names))
            self.taken.update(re.findall(r"(?<![\w.])[A-Za-z]\w*", code))
            code = code.replace("{", "{{").replace("}", "}}")
            code = re.sub(r"_hole_(\d+)_(\w*?)_", r"{\1:\2}", code)
            self.templates[node.operator, template] = template._replace(code=code)
        return self.templates[node.operator, template].code.format(*arguments)

    def _call(self, node: ir.Call, life: Liveness, at: int) -> None:
        if isinstance(node.operator, recipes.Solver):
            return solvers.write(self, self.vendor, node, life)
        super()._call(node, life, at)

    def special(self, node: ir.Call, life: Liveness, at: int) -> Text | None:
        return idioms.IDIOMS.apply(node, self)

    def may_inline(self, node: ir.Node, life: Liveness, at: int) -> bool:
        """Only within one of the user's statements, and never what has a name."""
        nodes, reader = life.graph.nodes, life.last[node.outputs[0]]
        if node.outputs[0].name or reader == len(nodes) or reader - at > 16:
            return False
        between = nodes[at + 1 : reader + 1]
        statements = {self.statement_at(other.origin)[0] for other in (node, *between)}
        return len(statements) == 1 and TURN not in between

    def before(self, node: ir.Node) -> None:
        if node is TURN:
            self.is_backward, self.origin = True, None
            self.lines += ["", f"{self.indent}# Backward, from the last line to the first"]
        origin, lines = self.statement_at(node.origin)
        if origin != self.origin and node.origin is not None:
            self.origin = origin
            self.quoted = " ".join([one_line(line).strip() for line in lines])
            self.waiting = [f"# {one_line(line)}".rstrip() for line in lines]

    def write(self, line: str) -> None:
        if "kernels." in line or "math." in line:
            line = re.sub(r"(?<![\w.])(?:kernels\.\w+|math)\.\w+(?=\()", self._own, line)
        self._write_as_is(line)

    def _write_as_is(self, line: str) -> None:
        if self.waiting and self.lines and not self.lines[-1].endswith(":"):
            self.lines.append("")
        for comment in self.waiting:
            super().write(comment)
        self.waiting = []
        super().write(line)

    def _own(self, match: re.Match[str]) -> str:
        return ast.unparse(self.vendor.resolved(ast.parse(match[0], mode="eval"), _OWN))

    def _finish(self, node: ir.Call, life: Liveness) -> None:
        self.waiting = []
        self.settle()
        tests = [f"not np.isnan({self.text(grad)}).any()" for grad in node.operands[1:]]
        self.lines.append("")
        self.write(f"if {' and '.join(tests) or True}:")
        with self.indented():
            results = ir.Graph((), (), node.operands)
            self.write(self.returned(self.results(results, life, len(node.operands))))
        self.lines += ["", *(self.indent + line for line in _AGAIN)]
        self.origin = None

    def check(self, node: ir.Call, life: Liveness) -> None:
        if node is TURN:
            return
        if node.operator is primitives.FINISH:
            return self._finish(node, life)
        if node.operator is primitives.CHECK:
            holds, error, message = node.arguments
            self.write(f"if not {self.text(holds).at(COMPARISON)}:")
            return self._write_as_is(f"    raise {error}({message!r})")
        if node.operator is primitives.REQUIRE:
            test = self.relation(node)
        else:
            value, shape = node.arguments
            test = f"np.shape({self.text(value)}) == {literal(shape, self.text)}"
        self.checks = True
        self._write_as_is(f"_require({test}, {self.quoted!r})")

    def text(self, value: object) -> Text:
        if isinstance(value, ir.Value) and value.constant is not None and is_double(value):
            return number(float(value.constant))
        return super().text(value)

    def array(self, value: object) -> Text:
        is_constant = isinstance(value, ir.Value) and value.constant is not None
        return self.foreign(value) if is_constant else super().array(value)


class _Hole:
    def __init__(self, at: int) -> None:
        self.at = at

    def __format__(self, spec: str) -> str:
        return f"_hole_{self.at}_{spec}_"
