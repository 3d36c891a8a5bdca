"""An operator's signature, in PyTorch's schema syntax. A Schema prints back to its text."""

from __future__ import annotations

import ast
import functools
import keyword
import math
import re
from dataclasses import dataclass, field
from typing import Any

from codegen.diagnostics import Mistake, Span, listing, nearest
from codegen.parse.reading import Text

_LISTABLE = ("Tensor", "Scalar", "int", "float", "bool")
BASE_TYPES = (*_LISTABLE, "str", "ScalarType", "Generator", "Index", "Object")
_OTHER_SPELLINGS = {
    "SymInt": "int",
    "int64_t": "int",
    "long": "int",
    "double": "float",
    "string": "str",
    "IntArrayRef": "int[]",
    "TensorList": "Tensor[]",
    "ndarray": "Tensor",
    "const": "Tensor",
    "dtype": "ScalarType",
    "Any": "Object",
    "Callable": "Object",
}
_LITERALS: dict[str, tuple[type, ...]] = {
    "Tensor": (int, float),
    "Scalar": (bool, int, float, complex),
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "str": (str,),
}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_DEFAULT = r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[[^\]]*\]|\([^()]*\)|[^,()\s]+)"""
REQUIRED: Any = Ellipsis


@dataclass(frozen=True)
class Argument:
    name: str
    type: str  # In one spelling, such as `int[]?`.
    default: Any = REQUIRED
    keyword_only: bool = False
    place: tuple[int, int] = field(default=(0, 0), compare=False)

    @property
    def base(self) -> str:
        return self.type.rstrip("?[]")

    @property
    def is_tensor(self) -> bool:
        return self.base == "Tensor"

    @property
    def is_list(self) -> bool:
        return "[]" in self.type

    @property
    def is_optional(self) -> bool:
        return self.type.endswith("?")

    def __str__(self) -> str:
        default = list(self.default) if isinstance(self.default, tuple) else self.default
        return f"{self.type} {self.name}" + ("" if default is REQUIRED else f"={default!r}")


@dataclass(frozen=True)
class Schema:
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    results: tuple[Argument, ...]  # A name is empty where the schema gives none.

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @property
    def tensors(self) -> tuple[Argument, ...]:
        return tuple(argument for argument in self.arguments if argument.is_tensor)

    @functools.cached_property
    def named_results(self) -> dict[str, Argument]:
        """Each output, by what formulas call it."""
        several = len(self.results) > 1
        return {r.name or f"result{at if several else ''}": r for at, r in enumerate(self.results)}

    @property
    def returns(self) -> tuple[Argument, ...]:
        """The outputs that are tensors."""
        return tuple(result for result in self.results if result.is_tensor)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of those."""
        return tuple(name for name, result in self.named_results.items() if result.is_tensor)

    @property
    def objects(self) -> dict[str, int]:
        """The name and the position of each other output."""
        results = enumerate(self.named_results.items())
        return {name: at for at, (name, result) in results if not result.is_tensor}

    @property
    def has_objects(self) -> bool:
        return any(item.base == "Object" for item in (*self.arguments, *self.results))

    @property
    def is_random(self) -> bool:
        return any(argument.base == "Generator" for argument in self.arguments)

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the arguments, and then of all outputs."""
        return (*(argument.name for argument in self.arguments), *self.named_results)

    @property
    def returns_list(self) -> bool:
        return self.results[0].is_list

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__") and self.name != "_"

    @property
    def plain_name(self) -> str:
        """The name without the `_` of an in-place form."""
        return self.name[:-1] if self.is_in_place else self.name

    @property
    def has_tensor_first(self) -> bool:
        return bool(self.arguments) and self.arguments[0].type == "Tensor"

    @property
    def returns_one(self) -> bool:
        return len(self.results) == 1 and not self.returns_list

    @property
    def has_named_returns(self) -> bool:
        """Whether the result is a named tuple."""
        return len(self.results) > 1 and all(output.name for output in self.results)

    @property
    def spread(self) -> Argument | None:
        """The `int[]` that may be passed as separate arguments, as in `x.view(2, 3)`."""
        positional = [argument for argument in self.arguments if not argument.keyword_only]
        rest = positional[1:] if positional and positional[0].type == "Tensor" else positional
        return rest[0] if len(rest) == 1 and rest[0].type.startswith("int[]") else None

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        star = next((at for at, a in enumerate(self.arguments) if a.keyword_only), None)
        if star is not None:
            parts.insert(star, "*")
        returns = ", ".join(str(output).rstrip() for output in self.results)
        bracketed = len(self.results) > 1 or self.results[0].name
        return f"{self.full_name}({', '.join(parts)}) -> {f'({returns})' if bracketed else returns}"


def parse_schema(text: Text) -> Schema:
    return _Parser(text).schema()


@functools.cache
def _token(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*({pattern})")


class _Parser:
    def __init__(self, text: Text) -> None:
        self.text, self.at = text, 0
        self.last = (0, 0)

    def take(self, pattern: str) -> str | None:
        found = _token(pattern).match(self.text.value, self.at)
        if found is None:
            return None
        self.at, self.last = found.end(), found.span(1)
        return found[1]

    def here(self) -> Span:
        return self.text.at(*self.last)

    def need(self, pattern: str, what: str, hint: str = "") -> str:
        token = self.take(pattern)
        if pattern == _NAME and token in (*keyword.kwlist, "__debug__"):
            message = f"`{token}` is a Python keyword, so no formula or call could spell it"
            raise Mistake(self.here(), message, f"rename it, to `{token}_` say")
        if token is None:
            found = self.take(rf"{_NAME}|\S")
            if found and not found.isascii():
                hint = "a schema is written in ASCII; other text can go in `doc`"
            raise Mistake(
                self.here(),
                f"expected {what} in the schema, found {f'`{found}`' if found else 'its end'}",
                hint or "a schema reads `name(Tensor self, float alpha=1.0) -> Tensor`",
            )
        return token

    def schema(self) -> Schema:
        name = self.need(_NAME, "the operator's name")
        if self.take("::"):
            message = "`::` is a C++ spelling, and an operator has no namespace"
            raise Mistake(self.here(), message, f"drop `{name}::`")
        if name.startswith("__") or name == "_":
            raise Mistake(self.here(), f"`{name}` is Python's to use", "choose a plain name")
        overload = self.need(r"[A-Za-z0-9_]+", "an overload's name") if self.take(r"\.") else ""
        self.need(r"\(", "`(`")
        arguments = self.arguments()
        self.need("->", "`->`", "end the schema with `-> Tensor`")
        returns = self.returns()
        self.need(r"\Z", "nothing more")
        seen: set[str] = set()
        for item in (*arguments, *returns):
            if item.name in seen:
                message = f"the name `{item.name}` is used twice in this schema"
                raise Mistake(self.text.at(*item.place), message, "rename one of them")
            seen.update([item.name] if item.name else [])
        return Schema(name, overload, arguments, returns)

    def arguments(self) -> tuple[Argument, ...]:
        arguments: list[Argument] = []
        keyword_only = False
        while not self.take(r"\)"):
            if not keyword_only and self.take(r"\*"):
                keyword_only = True
            else:
                arguments.append(self.argument(keyword_only, arguments))
            if not self.take(","):
                self.need(r"\)", "`,` or `)`")
                break
        return tuple(arguments)

    def argument(self, keyword_only: bool, earlier: list[Argument]) -> Argument:
        kind, length = self.type()
        name = self.need(_NAME, "the argument's name", "each argument has a type and then a name")
        place = self.last
        if self.take("="):
            return Argument(name, kind, self.default(kind, length), keyword_only, place)
        if not keyword_only and earlier and earlier[-1].default is not REQUIRED:
            message = f"`{name}` has no default, but follows an argument that has one"
            raise Mistake(self.here(), message, "give it a default, or put `*` before it")
        return Argument(name, kind, REQUIRED, keyword_only, place)

    def type(self) -> tuple[str, int]:
        base = self.need(_NAME, "a type")
        if base not in BASE_TYPES:
            hint = nearest(base, BASE_TYPES, f"the types are {listing(BASE_TYPES)}")
            hint = f"write `{_OTHER_SPELLINGS[base]}`" if base in _OTHER_SPELLINGS else hint
            raise Mistake(self.here(), f"unknown type `{base}`", hint)
        if base == "Tensor":
            self.take(r"\([a-z]!?(?: -> \*)?\)")  # PyTorch's alias annotation; `kind` says it here.
        inner = self.take(r"\?") or ""
        brackets = self.take(r"\[[0-9]?\]")
        if brackets and (base not in _LISTABLE or (inner and base != "Tensor")):
            hint = f"lists hold one of {listing(_LISTABLE)}"
            raise Mistake(self.here(), f"there is no list of `{base}{inner}`", hint)
        if not brackets:
            return base + inner, 0
        outer = (self.take(r"\?") or "") if base != "Tensor" else ""
        return f"{base}{inner}[]{outer}", int(brackets[1:-1] or 0)

    def default(self, kind: str, length: int) -> Any:
        written = self.need(_DEFAULT, "a default value")
        try:
            value = float(written) if written in ("inf", "-inf") else ast.literal_eval(written)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            hint = nearest(written, ("True", "False", "None"), "write a Python literal")
            raise Mistake(self.here(), f"the default `{written}` is not a literal", hint) from None
        if value is None and kind.endswith("?"):
            return None
        base = kind.rstrip("?[]")
        items = (
            value if isinstance(value, list | tuple) and "[]" in kind else [value] * max(length, 1)
        )
        if not all(type(item) in _LITERALS.get(base, ()) for item in items):
            hint = (
                f"write the type as `{kind}?`"
                if value is None
                else f"give a value of type `{kind}`"
            )
            raise Mistake(self.here(), f"the default `{written}` does not fit `{kind}`", hint)
        if base == "float":
            items = [
                float(item) if abs(item) < 1e308 else math.inf * (-1) ** (item < 0)
                for item in items
            ]
        return tuple(items) if "[]" in kind else items[0]

    def returns(self) -> tuple[Argument, ...]:
        bracketed = self.take(r"\(")
        outputs: list[Argument] = []
        while not outputs or (bracketed and self.take(",")):
            kind, _ = self.type()
            if kind not in ("Tensor", "Object") and (kind != "Tensor[]" or bracketed):
                hint = "return `Tensor`, `Tensor[]` or `(Tensor a, Tensor b)`"
                raise Mistake(self.here(), f"an operator cannot return `{kind}` here", hint)
            name = self.take(_NAME) or ""
            outputs.append(Argument(name, kind, place=self.last))
        if bracketed:
            self.need(r"\)", "`,` or `)`")
        return tuple(outputs)
