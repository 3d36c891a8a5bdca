"""Python as scientists write it. Each helper needs the rewrite, by `math` or a plain array."""

import abc
import cmath
import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import numbers
import operator
import statistics
import types
from concurrent.futures import ThreadPoolExecutor
from math import exp as renamed
from typing import NamedTuple

import numpy as np
import pytest

from gradsmith import func


def test_the_derivatives_are_those_of_the_plain_function(model, differentiates):
    differentiates(model)


def bend(v, power=2, *, shift=0.0):
    return math.sin(v) ** power + shift


def real_functions(x):
    a, b, c, d = x
    names = (
        "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh tanh"
    )
    names += " asinh atanh erf erfc gamma lgamma fabs degrees radians"
    total = sum(getattr(math, name)(a) for name in names.split())
    total += math.acosh(d) + math.log(b, d) + math.pow(2, a) * math.pow(a, b) + math.atan2(a, 1)
    total += math.hypot(a, b) + math.hypot(a, b, 1) + math.dist(x[:2], (c, 1)) + math.gamma(-d)
    total += math.fmod(d, c) + math.remainder(d, c) + math.copysign(a, -b) + math.ldexp(a, 3)
    total += math.modf(d)[0] + math.frexp(d)[0] + math.prod(x, start=2) + math.fsum(v for v in x)
    return total + a * (math.floor(d) + math.isnan(a) + math.isfinite(b) + math.isclose(a, b))


def complex_functions(x):
    z = complex(x[0], x[1])
    names = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
    total = sum(getattr(cmath, name)(z) for name in names.split()) + cmath.sqrt(-x[2])
    total += cmath.rect(x[2], x[3]) * cmath.phase(z) + cmath.polar(z)[0] + complex(x[3]).conjugate()
    return total.real + abs(total) + np.complex128(z).imag


def built_in_functions(x):
    ranked = sorted(x, key=bend, reverse=True)
    total = max(x) * min(x[1], x[2], 5) + max(x, key=bend) + abs(-x[0]) + pow(x[0], 3)
    total += sum(map(bend, filter(bend, reversed(ranked))), start=x[0]) + divmod(x[3], x[2])[1]
    total += functools.reduce(bend, x) + list(itertools.accumulate(x, bend))[-1] + round(x[3])
    total += sum(itertools.starmap(bend, itertools.combinations(x, 2))) + renamed(x.item(0))
    return total + statistics.stdev(x.tolist()) + operator.iadd(np.ones(4), x).prod()


def questions_about_types(x):
    a = float(x[0])
    answers = [isinstance(x, np.ndarray), type(x) is np.ndarray, np.isscalar(x), np.isscalar(x[0])]
    answers += [isinstance(x[0], float), isinstance(x[0], np.ndarray), type(a) is float]
    answers += [isinstance(a, numbers.Real), isinstance(a, int | list), hasattr(a, "__len__")]
    answers += [hasattr(x, "__len__"), np.iterable(a), callable(a), np.ndim(a) == 0, x.base is None]
    answers += [isinstance(x[0], collections.abc.Iterable), isinstance(x.argmax(), np.integer)]
    return sum(a * 2**at for at, answer in enumerate(answers) if answer)


class Vector:
    __slots__ = ("parts",)

    def __init__(self, *parts):
        self.parts = np.zeros(len(parts))
        self.parts[:] = parts

    def __add__(self, other):
        return Vector(*np.array([a + b for a, b in zip(self, other, strict=True)]))

    def __rmul__(self, factor):
        return Vector(*(float(factor) * part for part in self))

    def __iadd__(self, other):
        self.parts += other.parts
        return self

    def __neg__(self):
        return -math.exp(self[0]) * Vector(1, 2)

    def __abs__(self):
        return math.hypot(*self)

    def __float__(self):
        return float(self[0])

    def __lt__(self, other):
        return math.exp(self[0]) < math.exp(other[0])

    def __iter__(self):
        yield from map(float, self.parts)

    def __getitem__(self, at):
        return float(self.parts[at])

    def __setitem__(self, at, value):
        self.parts[at] = math.sin(value)

    def __call__(self, t):
        return math.cos(t * self[1])


def special_methods(x):
    u, v = Vector(x[0], x[1]), Vector(1, 2)
    v += float(x[2]) * u + -u
    v[0] += x[3]
    return abs(v) + float(u) + math.exp(u) + v(0.3) * (u < v) + sum([u, v], Vector(0, 0))[1]


def special_methods_that_python_calls_itself(x):
    u, v = Vector(x[0], x[1]), Vector(x[2], x[3])
    return abs(max(u, v)) + abs(sorted([v, u])[0])


class Shape(abc.ABC):
    def __init__(self, size):
        self.__size = math.exp(size)

    @property
    def size(self):
        return math.sqrt(self.__size)

    @size.setter
    def size(self, size):
        self.__size = math.pow(size, 2)

    @abc.abstractmethod
    def area(self):
        return math.pi * math.pow(self.size, 2)

    @classmethod
    def unit(cls, scale):
        return cls(math.log(scale))

    @staticmethod
    def turned(angle):
        return math.cos(angle)


class Ring(Shape):
    def __init__(self, size):
        super().__init__(math.sin(size))

    def area(self):
        return math.sqrt(super().area()) + super().size

    @functools.cached_property
    def rim(self):
        return math.tau * math.sqrt(self.size)

    def __getattr__(self, name):
        if name != "hole":
            raise AttributeError(name)
        return math.log(self.size)


def classes(x):
    ring = Ring(x[0])
    ring.size *= x[1]
    return ring.area() + ring.rim * ring.rim + ring.hole + Ring.unit(x[2]).size + ring.turned(x[3])


@dataclasses.dataclass(frozen=True)
class Gas:
    temperature: float
    mass: float = 2.0
    speed: float = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "speed", math.sqrt(self.temperature / self.mass))


class Point(NamedTuple):
    a: float
    b: float

    @property
    def length(self):
        return math.hypot(self.a, self.b)


class Kind(enum.Enum):
    SOFT = 1

    def force(self, v):
        return math.tanh(v * self.value)


def records(x):
    gas = dataclasses.replace(Gas(x[0]), mass=x[1])
    space = types.SimpleNamespace(point=Point(*x[2:])._replace(a=gas.speed))
    sums = collections.defaultdict(float)
    sums["a"] += Kind(1).force(x[0])
    queue = collections.deque(x, maxlen=2)
    return space.point.length + sum(dataclasses.astuple(gas)) + sums["a"] * queue[0]


def classes_built_inside(x):
    @dataclasses.dataclass
    class Cell:
        charge: float
        history: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            self.__field = np.array([self.charge, 1.0])

        def energy(self):
            return math.fsum(self.__field**2)

    class Scaled(Cell):
        factor = math.exp(x[1])

        def energy(self):
            return super().energy() * self.factor

    return Scaled(x[0]).energy()


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        return 2 * float(function(*arguments, **options))

    return wrapper


@doubled
def decorated(v):
    return math.exp(v)


@functools.singledispatch
def by_type(v):
    return 0.0


@by_type.register(np.ndarray)
def _(v):
    return math.fsum(v)


@functools.cache
def cached(v):
    return math.exp(v)


@contextlib.contextmanager
def scaled(v):
    yield math.exp(v)


class Scope:
    def __init__(self, v):
        self.v = v

    def __enter__(self):
        return math.cos(self.v)

    def __exit__(self, *error):
        return False


def wrappers(x):
    @functools.cache
    def fibonacci(n):
        return x[n] if n < 2 else math.sin(fibonacci(n - 1)) + fibonacci(n - 2)

    with scaled(x[0]) as a, Scope(x[1]) as b, np.errstate(all="raise"):
        total = a * b + decorated(x[2]) + by_type(x) + cached(float(x[3])) + fibonacci(25)
    return total + functools.partial(bend, power=x[1])(x[0], shift=x[2])


def series(v, n):
    return math.exp(v) if n == 0 else series(math.sin(v), n - 1)


def pulses(v):
    gain = yield math.sin(v)
    yield math.exp(gain * v)


class Countdown:
    def __init__(self, v):
        self.v, self.left = v, 3

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        self.v = math.cos(self.v)
        return self.v


def control_flow(x):
    source = pulses(x[0])
    total = next(source) + source.send(x[1]) + series(x[2], 200) + sum(Countdown(x[3]))
    table = {at: [math.exp(v) for v in x[:at] if 0.5 < v < 2] for at in range(3)}
    try:
        total += math.log(-x[0])
    except ValueError:
        total += table[2][0]
    finally:
        total *= 2
    while (half := total / 2) > 3:
        total = half
    match [float(x[0]), "mode"]:
        case [float() as v, "mode"]:
            total += v
    first, *rest = x
    return total + first * rest[-1] + "{first}".format(**locals()).count(".")


def vectorized(x):
    both = np.vectorize(lambda t, k: (bend(t), t if t > 1 else k * t), excluded=["k"])(x, k=x[0])
    closed = np.vectorize(lambda t: math.exp(t * x[1]), otypes=[float])([[1, 2], [3, 4]])
    rows = np.vectorize(math.fsum, signature="(n)->()")(x.reshape(2, 2) ** 2)
    return both[0] @ both[1] + closed.sum() + rows.prod() + VECTORIZED(x[:, None], [1, 2]).sum()


VECTORIZED = np.vectorize(bend)


def in_threads(x):
    def part(v):
        filled = np.zeros(2)
        filled[0] = bend(v)
        filled *= filled
        return filled.sum()

    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(part, x)) + pool.submit(bend, x[0]).result()


def nested_transforms(x):
    def energy(q):
        terms = np.zeros(2)
        terms[0], terms[1] = math.sin(q[0] * x[2]), float(q[1]) ** 2 * x[3]
        return terms.sum()

    start = np.zeros(2)
    start[:] = x[:2]
    return np.sum(func.grad(energy)(start) ** 2)


def test_math_raises_where_python_does():
    for function, error in [(math.sqrt, ValueError), (lambda v: math.exp(-1e4 * v), OverflowError)]:
        with pytest.raises(error):
            func.grad(function)(-1.0)


def test_a_dataclass_derives_its_attributes_from_the_differentiated_fields():
    gradient = func.grad(lambda gas: gas.speed)(Gas(8.0))
    assert (gradient.temperature, gradient.mass, gradient.speed) == (0.125, -0.5, 0)


def test_a_dataclass_keeps_its_settings():
    @dataclasses.dataclass
    class Run:
        rate: float
        name: str = "a"
        steps: int = 3

    assert func.grad(lambda run: run.rate**run.steps)(Run(2.0)) == Run(12.0)
    with pytest.raises(TypeError, match="floating-point"):
        func.grad(lambda run: run.rate)(Run(2))


def test_a_dataclass_that_cannot_derive_again_is_refused():
    @dataclasses.dataclass
    class Logged:
        rate: float

        def __post_init__(self):
            self.rate = math.log(self.rate)
            self.twice = 2 * self.rate

    with pytest.raises(ValueError, match="derives twice"):
        func.grad(lambda p: p.twice)(Logged(20.0))
