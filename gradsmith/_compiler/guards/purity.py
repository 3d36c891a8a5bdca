"""Which code may run unwatched in a trace, since it gives the same whenever it is given the same.

That is the code of a few libraries, less their input, output, settings and random numbers. Any
other Python code is twinned, and any other foreign code is sealed.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradsmith import _serialization, random
from gradsmith._compiler.ir.origins import OURS, Untraceable, is_library
from runtime import generator
from runtime.operators import registry

_TRUSTED = OURS | frozenset(
    "numpy scipy pandas builtins __future__ abc array bisect cmath collections contextlib copy "
    "dataclasses datetime enum fractions functools heapq inspect itertools json math "
    "numbers operator random re statistics string struct textwrap types typing".split()
)
_IMPURE_MODULES = (
    *"numpy.ctypeslib. scipy.datasets. scipy.io. pandas._config. pandas.io.".split(),
    *(f"{module.__name__}." for module in (_serialization, generator, random)),
    "gradsmith.distributed.",  # A public name, of a package that loads only when it is used.
)
RANDOM_MODULES = ("numpy.random.", "random.")
_IMPURE_BUILTINS = frozenset("breakpoint compile eval exec globals input open".split())
_IMPURE_FUNCTIONS = frozenset(
    "DataSource SystemRandom chdir fromfile fromregex genfromtxt load loadtxt memmap "
    "open_memmap load_npz redirect_stderr redirect_stdout save save_npz savetxt savez "
    "savez_compressed set_default_dtype set_num_threads set_printoptions seterr "
    "seterrcall geterr get_printoptions get_option".split()
)
IMPURE_METHODS = frozenset(
    "dump now plot to_csv to_excel to_feather to_hdf to_json to_parquet to_pickle to_sql today "
    "tofile utcnow".split()
)
DRAWING_METHODS = frozenset(("rvs", "sample"))
_SEEDS = ("seed", "rng", "random_state")


def is_trusted(module: object) -> bool:
    if not isinstance(module, str):
        return False
    root = module.partition(".")[0]
    if root.startswith("_cython_"):  # The class of such functions. Each names its own module.
        return True
    if root.lstrip("_") in _TRUSTED:
        return is_library(root)
    return module in registry.packs or module.rpartition(".")[0] in registry.packs


def home_of(value: object) -> str | None:
    """The module whose code a callable runs, which `functools.wraps` may have disguised."""
    if type(value) is types.FunctionType:
        return value.__globals__.get("__name__")
    if issubclass(type(value), type):
        return value.__module__
    if not is_trusted(type(value).__module__):
        return type(value).__module__
    owner = getattr(value, "__objclass__", None) or getattr(value, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        return (owner if isinstance(owner, type) else type(owner)).__module__
    return getattr(value, "__module__", None) or type(value).__module__


def is_published(value: object) -> bool:
    """Whether it is a library's own fixture, such as `np.sin`, `np.r_` or `stats.norm`."""
    if isinstance(name := getattr(value, "__qualname__", None), str):
        home = getattr(value, "__module__", None)
        found = sys.modules.get(home or "") if is_trusted(home) else None
        for part in name.split("."):
            found = getattr(found, part, None)
        return found is value
    module = sys.modules.get(type(value).__module__)
    return module is not None and any(item is value for item in list(vars(module).values()))


def is_impure(function: object) -> bool:
    """Whether a function or class of a trusted library reaches beyond its arguments."""
    home = f"{getattr(function, '__module__', None) or home_of(function)}."
    name = getattr(function, "__name__", "")
    if home.startswith(_IMPURE_MODULES) or name in _IMPURE_FUNCTIONS or name in IMPURE_METHODS:
        return True
    if home.startswith(RANDOM_MODULES):
        return not isinstance(function, type) and name != "default_rng"
    if home.startswith("pandas."):  # Some releases give these the package as their module.
        return name.startswith("read_") or name in ("ExcelFile", "HDFStore", "set_option")
    return name in _IMPURE_BUILTINS and home != "re."


def takes_seed(function: Callable[..., object]) -> bool:
    """Whether a trusted function or class is pure only if it is given a seed."""
    home, name = f"{home_of(function)}.", getattr(function, "__name__", "")
    if home.startswith(RANDOM_MODULES):
        return name not in ("Generator", "BitGenerator")
    if not home.startswith(("scipy.", "pandas.", "statistics.")):
        return False
    # The `rng` of `iqr` is a range, and that of `eigsh` gives a start that may be any.
    if hasattr(function, "rvs") or name in ("iqr", "eigsh"):
        return False
    return name == "rvs" or _position_of_seed(function) is not None


def check_seed(
    function: Callable[..., object], arguments: Sequence[object], keywords: Mapping[str, object]
) -> None:
    is_generator = f"{home_of(function)}.".startswith(RANDOM_MODULES)
    at = 0 if is_generator else _position_of_seed(function)
    seeds = [keywords.get(name) for name in (*_SEEDS, "entropy")]
    seeds += () if at is None else arguments[at : at + 1]
    if all(seed is None for seed in seeds):
        raise Untraceable(f"it calls {function.__name__} with no seed")


def check_options(function: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
    """Some arguments make a pure function read the clock, or print."""
    is_clock = bool(arguments) and type(arguments[0]) is str and arguments[0] in ("now", "today")
    options = keywords["options"] if type(keywords.get("options")) is dict else keywords
    is_loud = any(
        type(v := options.get(n, 0)) in (bool, int) and v > 0 for n in ("disp", "verbose")
    )
    if (is_clock or is_loud) and str(home_of(function)).startswith(("numpy", "scipy", "pandas")):
        raise Untraceable("it has a library " + ("read the clock" if is_clock else "print"))


def check_method(method: Any, arguments: Sequence[object], keywords: Mapping[str, object]) -> None:
    """Objects that a trusted library made during the trace have no twins to seal their methods."""
    function, name = getattr(method, "__func__", method), getattr(method, "__name__", "__")
    home = home_of(function)
    if name.startswith("__") or not is_trusted(home):
        return
    is_generator = f"{home}.".startswith(RANDOM_MODULES)
    is_unseen = f"{home}.".startswith(_IMPURE_MODULES) or (is_generator and name == "seed")
    if name in IMPURE_METHODS or is_unseen:
        raise Untraceable(f"it calls {name}, which reaches outside the function")
    if not is_generator and takes_seed(function):
        check_seed(function, (method.__self__, *arguments), keywords)


@functools.lru_cache(maxsize=1024)
def _position_of_seed(function: Callable[..., Any]) -> int | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    for at, parameter in enumerate(parameters):
        if parameter.name in _SEEDS:
            return sys.maxsize if parameter.kind is parameter.KEYWORD_ONLY else at
    return None
