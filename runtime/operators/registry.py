"""Late binding: packs announce their operators here, and each family loads on first use."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from runtime.operators import meaning, replacing
from runtime.tensor import Tensor

FORMAT = 2  # The newest format of generated packs that this runtime can run.
BUILT_IN = "generated"

Claim = tuple["Pack", tuple[str, ...]]
packs: dict[str, Pack] = {}
_method_claims: dict[str, list[Claim]] = {}


class Pack:
    """The index of one generated package.

    `functions` and `overloads` list what each module holds. An item is a name, or "name=attribute"
    if the module calls it otherwise. `methods` names the functions that are methods too. `ufuncs`
    gives the place, "module.attribute", of the function that stands for a ufunc, and then, if the
    two take their arguments in different orders, the function's name for each of the ufunc's.
    """

    standing_in = staticmethod(replacing.standing_in)

    def __init__(
        self,
        name: str,
        format: int,
        functions: Mapping[str, Any],
        overloads: Mapping[str, Any],
        methods: Iterable[str],
        ufuncs: Mapping[str, tuple[str, ...]],
    ) -> None:
        if format > FORMAT:
            raise ImportError(
                f"the pack {name!r} has format {format}, and this gradsmith reads formats up to "
                f"{FORMAT}. Upgrade gradsmith, or generate the pack again with this version."
            )
        if format > 1:  # Format 1 gives the place of each name.
            functions, overloads = _places(functions), _places(overloads)
        self.name, self.functions, self.ufuncs = name, functions, ufuncs
        self.places = {**overloads, **functions}
        self.ops: Any = _Functions(self)
        self.arrays: Any = _ArrayFunctions(self)
        packs[name] = self
        ufunc_operator.cache_clear()
        for method in methods:
            _claim_method(method, self, functions[method])

    def load(self, place: str, *order: str) -> Any:
        if order:
            function = self.load(place)
            return lambda *values: function(**dict(zip(order, values, strict=True)))
        module, _, attribute = place.partition(".")
        return getattr(importlib.import_module(f"{self.name}.{module}"), attribute)

    def attribute(self, name: str) -> Any:
        """The package's `__getattr__`."""
        if name not in self.functions:
            if any(place.startswith(f"{name}.") for place in self.functions.values()):
                return importlib.import_module(f"{self.name}.{name}")
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        function = getattr(self.ops, name)
        if self.name != BUILT_IN and any(map(_needs_no_operand, self.operators(name))):
            function = meaning.factory(function)
        setattr(sys.modules[self.name], name, function)
        return function

    def names(self) -> list[str]:
        return sorted(self.functions)

    def operators(self, name: str) -> tuple[Any, ...]:
        """The Operator record of each overload of `name`."""
        module = self.functions[name].partition(".")[0]
        return tuple(self.load(f"{module}.OPERATORS").get(name, ()))


def _places(modules: Mapping[str, Iterable[str]]) -> dict[str, str]:
    places = {}
    for module, items in modules.items():
        for item in items:
            name, _, attribute = item.partition("=")
            places[name] = f"{module}.{attribute or name}"
    return places


def _needs_no_operand(operator: Any) -> bool:
    return all(operator.types[at].endswith("?") for at in operator.tensor_positions)


class _Functions:
    """What a formula means by a name: the pack's own operator, or else the built-in one."""

    def __init__(self, pack: Pack | None) -> None:
        self.__pack = pack

    def __getattr__(self, name: str) -> Any:
        pack = self.__pack if self.__pack and name in self.__pack.places else built_in()
        if name not in pack.places:
            raise AttributeError(f"there is no operator {name!r}")
        function = self.__dict__[name] = pack.load(pack.places[name])
        return function


class _ArrayFunctions:
    """The same operators from ndarrays to ndarrays, for a NumPy body that cannot inline one."""

    adapt: Any  # Set by `runtime.dispatch.formulas`, which knows how to call outside the graph.

    def __init__(self, pack: Pack | None) -> None:
        self.__ops = _Functions(pack)

    def __getattr__(self, name: str) -> Any:
        function = self.__dict__[name] = _ArrayFunctions.adapt(getattr(self.__ops, name))
        return function


def built_in() -> Pack:
    if BUILT_IN not in packs:
        importlib.import_module(BUILT_IN)
    if BUILT_IN not in packs:
        found = sys.modules[BUILT_IN]
        raise ImportError(f"{found!r} shadows gradsmith's own `{BUILT_IN}` package. Rename it.")
    return packs[BUILT_IN]


ops: Any = _Functions(None)
arrays: Any = _ArrayFunctions(None)


def _winner(claims: list[Claim], what: str) -> Callable[..., Any]:
    claims = [claim for claim in claims if claim[0].name == BUILT_IN] or claims
    if len(claims) > 1:
        names = " and ".join(repr(pack.name) for pack, _ in claims)
        raise RuntimeError(f"the packs {names} both claim {what}. Call the function of one pack.")
    pack, place = claims[0]
    return pack.load(*place)


class _LazyMethod:
    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: Any = None) -> Any:
        try:
            function = _winner(_method_claims[self.name], f"the method Tensor.{self.name}")
        except RuntimeError as conflict:
            return functools.partial(_refuse, str(conflict))
        setattr(Tensor, self.name, function)
        return function.__get__(instance, owner)


def _refuse(message: str, *arguments: object, **keywords: object) -> NoReturn:
    raise RuntimeError(message)


def _claim_method(name: str, pack: Pack, place: str) -> None:
    if name not in _method_claims and name in Tensor.__dict__:
        return  # One of Tensor's own.
    claims = _method_claims.setdefault(name, [])
    claims[:] = [*(claim for claim in claims if claim[0].name != pack.name), (pack, (place,))]
    setattr(Tensor, name, _LazyMethod(name))


def _ufunc_claims(ufunc: np.ufunc) -> list[Claim]:
    claims = []
    for pack in [built_in(), *(pack for pack in packs.values() if pack.name != BUILT_IN)]:
        for spelling, place in pack.ufuncs.items():
            module, _, path = spelling.partition(":")
            # Whoever holds the ufunc has imported its library, so SciPy need not load for NumPy's.
            if module.partition(".")[0] in sys.modules:
                found = functools.reduce(getattr, path.split("."), importlib.import_module(module))
                # Under SCIPY_ARRAY_API=1, scipy.special holds wrappers of its ufuncs.
                if getattr(found, "__wrapped__", found) is ufunc:
                    claims.append((pack, place))
                    break
        if claims and pack.name == BUILT_IN:
            break
    return claims


@functools.cache
def ufunc_operator(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """The operator whose `forward` is this ufunc."""
    claims = _ufunc_claims(ufunc)
    return _winner(claims, f"the ufunc {ufunc.__name__}") if claims else None
