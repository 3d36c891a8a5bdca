# yaml-language-server: $schema=codegen/table.schema.json
#
# Every built-in operator, with its derivative. `python -m codegen` turns each family into a module
# of generated/. docs/table.md describes the format.

imports:
  - import scipy.special as sp
  - from runtime import dtypes, kernels

arithmetic:
  - name: add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor
    doc: "`self + alpha * other`."
    forward: np.add(self, other) if alpha == 1 else np.add(self, kernels.arithmetic.scaled(other, alpha))
    ufunc: np.add
    self: grad
    other: grad if alpha == 1 else grad * alpha.conj()
    kind: [pointwise, linear]
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(3)", "randn(2, 1), randn(3), alpha=-2.5"]

  - name: add.Scalar(Tensor self, Scalar other, *, Scalar alpha=1) -> Tensor
    doc: "`self + alpha * other`."
    forward: np.add(self, other) if alpha == 1 else np.add(self, kernels.arithmetic.scaled(other, alpha, self))
    self: grad
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1.5", "randn(3), 2, alpha=3"]

  - name: sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor
    doc: "`self - alpha * other`."
    forward: np.subtract(self, other) if alpha == 1 else np.subtract(self, kernels.arithmetic.scaled(other, alpha))
    ufunc: np.subtract
    self: grad
    other: -grad if alpha == 1 else grad * -alpha.conj()
    kind: [pointwise, linear]
    complex: true
    variants: [method, inplace, out]
    aliases: [subtract]
    samples: ["randn(2, 3), randn(3)", "randn(2, 1), randn(3), alpha=-2.5"]

  - name: sub.Scalar(Tensor self, Scalar other, *, Scalar alpha=1) -> Tensor
    doc: "`self - alpha * other`."
    forward: np.subtract(self, other) if alpha == 1 else np.subtract(self, kernels.arithmetic.scaled(other, alpha, self))
    self: grad
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [subtract]
    samples: ["randn(2, 3), 1.5", "randn(3), 2, alpha=3"]

  - name: rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor
    doc: "`other - alpha * self`."
    composite: sub(other, self, alpha=alpha)
    samples: ["randn(2, 3), randn(3), alpha=2"]

  - name: rsub.Scalar(Tensor self, Scalar other, *, Scalar alpha=1) -> Tensor
    doc: "`other - alpha * self`."
    forward: np.subtract(other, self) if alpha == 1 else np.subtract(other, kernels.arithmetic.scaled(self, alpha))
    self: -grad if alpha == 1 else grad * -alpha.conj()
    kind: pointwise
    complex: true
    samples: ["randn(2, 3), 1.5", "randn(3), 2, alpha=3"]

  - name: mul.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self * other`."
    forward: np.multiply(self, other)
    self: grad * other.conj()
    other: grad * self.conj()
    factors: [self, other]
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [multiply]

  - name: mul.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self * other`."
    forward: np.multiply(self, other)
    self: grad * other.conj()
    kind: [pointwise, linear]
    complex: true
    variants: [method, inplace, out]
    aliases: [multiply]
    samples: ["randn(2, 3), -1.5"]

  # Dividing twice, since `other * other` leaves the range long before the slope does.
  - name: div.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self / other`."
    forward: np.divide(self, other)
    self: grad / other.conj()
    other: -(grad / other.conj()) * (self.conj() / other.conj())
    factors: [self]
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    aliases: [divide]

  - name: div.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self / other`."
    forward: np.divide(self, other)
    self: grad / other.conj()
    kind: [pointwise, linear]
    promote: float
    complex: true
    variants: [method, inplace, out]
    aliases: [divide]
    samples: ["randn(2, 3), -1.5"]

  - name: div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor
    doc: '`self / other`, rounded down for "floor" and towards zero for "trunc".'
    composite: |
      if rounding_mode is None:
          return div(self, other)
      if rounding_mode == "floor":
          return floor_divide(self, other)
      if rounding_mode == "trunc":
          return _trunc_divide(self, other)
      raise ValueError("rounding_mode must be None, 'floor' or 'trunc', not " + repr(rounding_mode))
    variants: [method, inplace, out]
    aliases: [divide]
    samples:
      - "randn(3), rand(3), rounding_mode=None"
      - "randn(3, real=True), rand(3, real=True), rounding_mode='floor'"
      - "randn(3, real=True), rand(3, real=True), rounding_mode='trunc'"

  - name: _rdiv.Scalar(Tensor self, Scalar other) -> Tensor
    forward: np.divide(other, self)
    self: -(grad / self.conj()) * (other.conj() / self.conj())
    kind: pointwise
    promote: float
    complex: true
    samples: ["rand(2, 3), -1.5"]

  - name: true_divide(Tensor self, Tensor other) -> Tensor
    doc: "`self / other`."
    composite: div(self, other)
    variants: [method, inplace, out]

  - name: floor_divide(Tensor self, Tensor other) -> Tensor
    doc: "`self / other`, rounded down."
    forward: np.floor_divide(self, kernels.arithmetic.divisor(other, self))
    ufunc: np.floor_divide
    self: zeros_like(grad)
    other: zeros_like(grad)
    kind: pointwise
    switch: step
    variants: [method, inplace, out]

  - name: _trunc_divide(Tensor self, Tensor other) -> Tensor
    forward: kernels.arithmetic.trunc_divide(self, other)
    self: zeros_like(grad)
    other: zeros_like(grad)
    kind: pointwise
    switch: step

  - name: remainder(Tensor self, Tensor other) -> Tensor
    doc: What is left after `floor_divide`. It has the sign of `other`.
    forward: np.remainder(self, kernels.arithmetic.divisor(other, self))
    ufunc: np.remainder
    self: grad
    other: -grad * floor_divide(self, other)
    kind: pointwise
    switch: wrap
    variants: [method, inplace, out]

  - name: fmod(Tensor self, Tensor other) -> Tensor
    doc: What is left after dividing and rounding towards zero. It has the sign of `self`.
    forward: np.fmod(self, kernels.arithmetic.divisor(other, self))
    ufunc: np.fmod
    self: grad
    other: -grad * _trunc_divide(self, other)
    kind: pointwise
    switch: wrap
    variants: [method, inplace, out]

  # x ** 0 is constant in x, and 0 ** p is constant in p > 0. There the base becomes 1 before it
  # can give an infinity, so that no higher derivative multiplies one by zero.
  - name: pow.Tensor(Tensor self, Tensor exponent) -> Tensor
    doc: "`self ** exponent`."
    forward: kernels.arithmetic.power(self, exponent)
    ufunc: np.power
    self: |
      base = where((exponent == 0) & ~isfinite(reciprocal(self)), 1, self)
      return grad * (exponent * pow(base, exponent - 1)).conj()
    exponent: |
      base = where((self == 0) & (exponent.real >= 0), 1, self)
      return grad * (result * log(base)).conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: pow.Scalar(Tensor self, Scalar exponent) -> Tensor
    doc: "`self ** exponent`."
    forward: np.multiply(self, self) if exponent == 2 else kernels.arithmetic.fixed_power(self, exponent)
    self: |
      if exponent == 2:
          return grad * (2 * self.conj())
      if exponent == 0:
          return zeros_like(grad)
      return grad * (exponent * pow(self, exponent - 1)).conj()
    kind: pointwise
    fresh: true
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(3), 2", "randn(3), 3", "randn(3), 1", "randn(3), 0", "rand(3), -1.5"]

  - name: pow.ScalarBase(Scalar self, Tensor exponent) -> Tensor
    doc: "`self ** exponent`."
    forward: kernels.arithmetic.power(self, exponent)
    exponent: |
      if self == 0:
          return grad * where(exponent.real >= 0, 0, -result.conj())
      return grad * (result * kernels.arithmetic.log_of_base(self, exponent.is_complex())).conj()
    kind: pointwise
    complex: true
    variants: [out]
    samples: ["2.5, randn(2, 3)"]

  - name: float_power(Tensor self, Tensor exponent) -> Tensor
    doc: "`self ** exponent` in double precision."
    composite: |
      wide = np.complex128 if self.is_complex() or exponent.is_complex() else np.float64
      return pow(_cast(self, wide), _cast(exponent, wide))
    variants: [method, inplace, out]

  - name: float_power.Scalar(Tensor self, Scalar exponent) -> Tensor
    doc: "`self ** exponent` in double precision."
    composite: pow(_cast(self, np.complex128 if self.is_complex() else np.float64), exponent)
    variants: [method, inplace, out]
    samples: ["rand(3), 1.7"]

  - name: float_power.ScalarBase(Scalar self, Tensor exponent) -> Tensor
    doc: "`self ** exponent` in double precision."
    composite: pow(self, _cast(exponent, np.complex128 if exponent.is_complex() else np.float64))
    variants: [out]
    samples: ["1.7, randn(3)"]

  - name: square(Tensor self) -> Tensor
    doc: "`self * self`."
    composite: pow(self, 2)
    ufunc: np.square
    variants: [method, inplace, out]

  - name: reciprocal(Tensor self) -> Tensor
    doc: "`1 / self`."
    forward: np.divide(1, self)
    ufunc: np.reciprocal
    self: -grad * result.conj() * result.conj()
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]

  - name: neg(Tensor self) -> Tensor
    doc: "`-self`."
    forward: np.negative(self)
    self: -grad
    kind: [pointwise, linear]
    complex: true
    variants: [method, inplace, out]
    aliases: [negative]

  - name: positive(Tensor self) -> Tensor
    doc: The tensor itself.
    composite: |
      if self.dtype.kind == "b":
          raise TypeError("a bool tensor has no sign")
      return self
    ufunc: np.positive
    variants: [method]

  - name: abs(Tensor self) -> Tensor
    doc: The magnitude. Its slope at 0 is 0.
    forward: np.absolute(self)
    self: grad * sgn(self)
    result: (self_t * sgn(self).conj()).real
    kind: [pointwise, cone]
    switch: kink
    dtype: real
    complex: true
    variants: [method, inplace, out]
    aliases: [absolute]
    samples: ["randn(2, 3)"]

  # `sgn`, except that NaN stays NaN. A complex unit turns with the part of a step that is
  # perpendicular to it.
  - name: _unit(Tensor self) -> Tensor
    forward: np.sign(self)
    self: |
      if not self.is_complex():
          return zeros_like(grad)
      return result * 1j * ((grad * result.conj()).imag / _infinite_if_zero(abs(self)))
    result: |
      if not self.is_complex():
          return zeros_like(self_t)
      return result * 1j * ((self_t * result.conj()).imag / _infinite_if_zero(abs(self)))
    kind: pointwise
    complex: true
    samples: ["randn(2, 3)"]

  # A divisor that gives 0 at the tip of a cone, in derivatives of every order.
  - name: _infinite_if_zero(Tensor self) -> Tensor
    composite: where(self == 0, math.inf, self)

  # A cone's gradient `self`, with the cotangent that it came from and the cone's own result. It is
  # a mark for `runtime.cones`, which finds second derivatives at the tip.
  - name: _at_tip(Tensor self, Tensor incoming, Tensor length, int place, int stamp) -> Tensor
    forward: self
    self, incoming, length: (grad, None, None, place, stamp)[:3]  # Read, so that the node keeps them.
    result: self_t
    factors: [self]
    axes: (*_) -> self=(*_)
    dtype: self
    complex: true
    samples: ["randn(3), randn(3), rand(3), 0, 0"]

  - name: sgn(Tensor self) -> Tensor
    doc: "`self / abs(self)`, and 0 at 0."
    composite: where(isfinite(self), _unit(self), math.nan) if self.is_complex() else sign(self)
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: sign(Tensor self) -> Tensor
    doc: -1, 0 or 1. NaN gives 0.
    forward: kernels.arithmetic.sign(self)
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    variants: [method, inplace, out]

  - name: copysign(Tensor self, Tensor other) -> Tensor
    doc: The magnitude of `self` with the sign of `other`.
    forward: np.copysign(self, other)
    self: grad * _unit(self) * _unit(result)
    other: zeros_like(grad)
    kind: pointwise
    switch: cut
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(3)"]

  - name: addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor
    doc: "`self + value * tensor1 * tensor2`."
    forward: self + kernels.arithmetic.scaled(tensor1, value) * tensor2
    self: grad
    tensor1: grad * (tensor2 * value).conj()
    tensor2: grad * (tensor1 * value).conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(3), randn(2, 1), value=-0.5"]

  - name: addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor
    doc: "`self + value * tensor1 / tensor2`."
    forward: self + kernels.arithmetic.scaled(tensor1, value) / tensor2
    self: grad
    tensor1: grad / tensor2.conj() * value.conj()
    tensor2: -(grad / tensor2.conj() * value.conj()) * (tensor1.conj() / tensor2.conj())
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(3), rand(2, 1), value=-0.5"]

  - name: lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor
    doc: "`self + weight * (end - self)`, exact at both ends."
    forward: kernels.arithmetic.lerp(self, end, weight)
    self: grad * (1 - weight.conj())
    end: grad * weight.conj()
    weight: grad * (end.conj() - self.conj())
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]

  - name: lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor
    doc: "`self + weight * (end - self)`, exact at both ends."
    forward: kernels.arithmetic.lerp(self, end, weight)
    self: grad * (1 - weight.conj())
    end: grad * weight.conj()
    kind: [pointwise, linear]
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(3), 0.25", "randn(3), randn(3), 0.75"]

comparison:
  - name: eq.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self == other`."
    forward: np.equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]

  - name: eq.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self == other`."
    forward: np.equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["rand(2, 3), 0.5"]

  - name: ne.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self != other`."
    forward: np.not_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    aliases: [not_equal]

  - name: ne.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self != other`."
    forward: np.not_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    aliases: [not_equal]
    samples: ["rand(2, 3), 0.5"]

  - name: lt.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self < other`."
    forward: np.less(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [less]

  - name: lt.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self < other`."
    forward: np.less(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [less]
    samples: ["rand(2, 3), 0.5"]

  - name: le.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self <= other`."
    forward: np.less_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [less_equal]

  - name: le.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self <= other`."
    forward: np.less_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [less_equal]
    samples: ["rand(2, 3), 0.5"]

  - name: gt.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self > other`."
    forward: np.greater(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [greater]

  - name: gt.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self > other`."
    forward: np.greater(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [greater]
    samples: ["rand(2, 3), 0.5"]

  - name: ge.Tensor(Tensor self, Tensor other) -> Tensor
    doc: "`self >= other`."
    forward: np.greater_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [greater_equal]

  - name: ge.Scalar(Tensor self, Scalar other) -> Tensor
    doc: "`self >= other`."
    forward: np.greater_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: real
    variants: [method, inplace, out]
    aliases: [greater_equal]
    samples: ["rand(2, 3), 0.5"]

  - name: isnan(Tensor self) -> Tensor
    doc: Whether each element is NaN.
    forward: np.isnan(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method]

  - name: isinf(Tensor self) -> Tensor
    doc: Whether each element is infinite.
    forward: np.isinf(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method]

  - name: isfinite(Tensor self) -> Tensor
    doc: Whether each element is neither infinite nor NaN.
    forward: np.isfinite(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method]

  - name: isposinf(Tensor self) -> Tensor
    doc: Whether each element is positive infinity.
    forward: np.isposinf(self)
    output_differentiability: [false]
    kind: pointwise
    dtype: bool
    variants: [method, out]

  - name: isneginf(Tensor self) -> Tensor
    doc: Whether each element is negative infinity.
    forward: np.isneginf(self)
    output_differentiability: [false]
    kind: pointwise
    dtype: bool
    variants: [method, out]

  - name: isreal(Tensor self) -> Tensor
    doc: Whether each element has no imaginary part.
    forward: np.isreal(self)
    output_differentiability: [false]
    kind: pointwise
    dtype: bool
    variants: [method]

  - name: signbit(Tensor self) -> Tensor
    doc: Whether each element has its sign bit set, as -0.0 has.
    forward: np.signbit(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, out]

  - name: isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) -> Tensor
    doc: "`abs(self - other) <= atol + rtol * abs(other)`, or equal infinities."
    forward: kernels.selection.isclose(self, other, rtol, atol, equal_nan)
    output_differentiability: [false]
    kind: pointwise
    dtype: bool
    variants: [method]

complex:
  - name: conj(Tensor self) -> Tensor
    doc: The complex conjugate, as a new tensor. A real tensor is returned as it is.
    composite: _conj(self) if self.is_complex() else self
    factors: [self]
    variants: [method]
    samples: ["randn(2, 3)", "randn(2, 3, complex=True)"]

  - name: _conj(Tensor self) -> Tensor
    forward: np.conjugate(self)
    self: grad.conj()
    result: self_t.conj()
    factors: [self]
    kind: pointwise
    complex: true

  - name: conj_physical(Tensor self) -> Tensor
    doc: The complex conjugate.
    composite: conj(self)
    variants: [method, inplace, out]
    samples: ["randn(2, 3, complex=True)"]

  - name: view_as_real(Tensor self) -> Tensor
    doc: A view of a complex tensor, with a last axis for the real and imaginary parts.
    forward: kernels.planar.as_real(self)
    self: complex(grad[..., 0], grad[..., 1])
    kind: view
    axes: ... -> ... (2)
    dtype: real
    complex: true
    samples: ["randn(2, 3, complex=True)", "randn(complex=True)"]

  - name: view_as_complex(Tensor self) -> Tensor
    doc: A complex view of a real tensor whose last axis holds the two parts side by side.
    forward: kernels.planar.as_complex(self)
    self: view_as_real(grad)
    result: complex(self_t[..., 0], self_t[..., 1])
    kind: view
    axes: ... (2) -> ...
    dtype: complex
    complex: true
    samples: ["randn(3, 2, real=True)", "randn(2, real=True)"]

  - name: real(Tensor self) -> Tensor
    doc: A view of the real part. A real tensor is returned as it is.
    composite: view_as_real(self)[..., 0] if self.is_complex() else self
    samples: ["randn(2, 3)", "randn(2, 3, complex=True)"]

  - name: imag(Tensor self) -> Tensor
    doc: A view of the imaginary part of a complex tensor.
    composite: view_as_real(self)[..., 1]
    samples: ["randn(2, 3, complex=True)"]

  - name: complex(Tensor real, Tensor imag) -> Tensor
    doc: "`real + 1j * imag`."
    forward: kernels.planar.from_parts(real, imag)
    real: grad.real
    imag: grad.imag
    result: complex(real_t, imag_t)
    kind: [pointwise, linear]
    dtype: complex
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True), randn(3, real=True)"]

  - name: polar(Tensor abs, Tensor angle) -> Tensor
    doc: "`abs * exp(1j * angle)`."
    composite: complex(abs * cos(angle), abs * sin(angle))
    variants: [out]
    samples: ["randn(2, 3, real=True), randn(3, real=True)"]

  - name: angle(Tensor self) -> Tensor
    doc: The argument, in radians. For a real number it is pi if negative and otherwise 0.
    composite: atan2(self.imag, self.real) if self.is_complex() else _real_angle(self)
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3, complex=True)"]

  - name: _real_angle(Tensor self) -> Tensor
    forward: np.where(np.isnan(self), self, (self < 0) * self.dtype.type(math.pi))
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    promote: float

contractions:
  - name: _contract(Tensor self, Tensor other, str equation) -> Tensor
    factors: [self, other]
    forward: kernels.contractions.contract(self, other, equation)
    composite: |
      plan = kernels.contractions.arranged(equation, self.shape, other.shape)
      if plan is not None:
          product = permute(self, plan[0]).reshape(plan[1]) @ permute(other, plan[2]).reshape(plan[3])
          return permute(product.reshape(plan[4]), plan[5])
      plan = kernels.contractions.aligned(equation, self.shape, other.shape)
      terms = permute(self, plan[0]).reshape(plan[1]) * permute(other, plan[2]).reshape(plan[3])
      return sum(terms, plan[4], dtype=terms.dtype) if plan[4] else terms
    self: _contract(grad, other.conj(), kernels.contractions.solved_for(equation, 0))
    other: _contract(self.conj(), grad, kernels.contractions.solved_for(equation, 1))
    result: _contract(self_t, other, equation) + _contract(self, other_t, equation)
    axes: equation
    combine: sum
    complex: true
    samples: ["randn(2, 3, 2), randn(3, 2, 2), 'bki,kjb->jbi'"]

  # `gradsmith.einsum` takes the operands in all of PyTorch's spellings, and calls this.
  - name: _einsum(str equation, Tensor[] operands) -> Tensor
    composite: |
      trims, steps, order = kernels.contractions.plan(equation, [x.shape for x in operands])
      terms = []
      for at in range(len(operands)):
          term = operands[at]
          for first, second in trims[at][0]:
              term = diagonal(term, 0, first, second)
          if trims[at][1]:
              term = term.sum(trims[at][1])
          terms.append(term)
      for left, right, step in steps:
          terms.append(_contract(terms[left], terms[right], step))
      return terms[-1] if order is None else permute(terms[-1], order)
    promote: common
    complex: true
    samples:
      - "'iij->j', [randn(2, 2, 3)]"
      - "'...ij,jk,k->...i', [randn(2, 2, 3), randn(1, 2), randn(2)]"

  - name: _tensordot(Tensor self, Tensor other, int[] first, int[] second) -> Tensor
    composite: |
      equation = kernels.contractions.tensordot_equation((self.dim(), other.dim()), first, second)
      total = _einsum(equation, [self, other])
      return total if total.dtype == self.dtype else _cast(total, self.dtype)
    promote: same
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 2), randn(2, 3), [1, 0], [1, 0]"]

  - name: inner(Tensor self, Tensor other) -> Tensor
    doc: Sums of products over the last dimension of both, for every pair of their other indices.
    composite: |
      if self.dim() == 0 or other.dim() == 0:
          return self * other
      if self.shape[-1] != other.shape[-1]:
          raise ValueError("the last dimensions must have the same size")
      return _tensordot(self, other, (-1,), (-1,))
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3), randn(2, 3)", "randn(), randn(2)"]

  - name: kron(Tensor self, Tensor other) -> Tensor
    doc: The Kronecker product.
    composite: |
      rank = max(self.dim(), other.dim())
      blocks = (1,) * (rank - self.dim()) + tuple(self.shape)
      within = (1,) * (rank - other.dim()) + tuple(other.shape)
      left = self.reshape([size for count in blocks for size in (count, 1)])
      right = other.reshape([size for count in within for size in (1, count)])
      return (left * right).reshape([blocks[at] * within[at] for at in range(rank)])
    complex: true
    variants: [method, out]
    samples: ["randn(2, 2), randn(3)"]

  - name: linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor
    doc: The inner products of vectors along `dim`, with the first conjugated.
    composite: (x.conj() * y).sum(dim)
    promote: same
    complex: true
    variants: [out]
    samples: ["randn(2, 3), randn(3)"]

  - name: linalg_multi_dot(Tensor[] tensors) -> Tensor
    doc: The product of a chain of matrices, in the cheapest order. Its ends may be vectors.
    composite: |
      if len(tensors) < 2:
          raise ValueError("expected at least 2 tensors")
      ranks = [x.dim() for x in tensors]
      if ranks[0] not in (1, 2) or ranks[-1] not in (1, 2) or any([n != 2 for n in ranks[1:-1]]):
          raise ValueError("expected matrices, with a vector only at either end")
      sizes = [tensors[0].shape[0] if ranks[0] == 2 else 1] + [x.shape[0] for x in tensors[1:]]
      sizes.append(tensors[-1].shape[1] if ranks[-1] == 2 else 1)
      terms = [x for x in tensors]
      for left, right in kernels.contractions.chain_order(sizes):
          terms[left] = matmul(terms[left], terms[right])
      return terms[0]
    complex: true
    variants: [out]
    samples: ["[randn(3), randn(3, 2), randn(2, 3), randn(3, 2)]"]

  - name: linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor
    doc: The cross products of 3-vectors along `dim`.
    forward: kernels.products.cross(self, other, dim)
    composite: |
      x, y = unbind(self, dim), unbind(other, dim)
      return stack([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], dim)
    self: linalg_cross(other.conj(), grad, dim=dim)
    other: linalg_cross(grad, self.conj(), dim=dim)
    result: linalg_cross(self_t, other, dim=dim) + linalg_cross(self, other_t, dim=dim)
    promote: same
    axes: ... (3@dim)
    complex: true
    variants: [out]
    samples: ["randn(1, 3), randn(2, 3)", "randn(3, 2), randn(3, 2), dim=0"]

  - name: cross(Tensor self, Tensor other, int? dim=None) -> Tensor
    doc: The cross products of 3-vectors along `dim`, by default the first dimension of size 3.
    composite: |
      if dim is not None:
          return linalg_cross(self, other, dim=dim)
      if 3 not in self.shape:
          raise ValueError("no dimension has size 3")
      return linalg_cross(self, other, dim=list(self.shape).index(3))
    complex: true
    variants: [method, out]
    samples: ["randn(3, 2), randn(3, 2)"]

  - name: cdist(Tensor x1, Tensor x2, float p=2.0, str compute_mode="use_mm_for_euclid_dist_if_necessary") -> Tensor
    doc: The `p`-norm distance of each row of `x1` to each row of `x2`.
    composite: |
      if x1.dim() < 2 or x2.dim() < 2 or x1.shape[-1] != x2.shape[-1]:
          raise ValueError("expected matrices with the same number of columns")
      if not x1.is_floating_point():
          raise TypeError("expected real floating-point tensors")
      if not p >= 0:
          raise ValueError("p must not be negative")
      if compute_mode == "use_mm_for_euclid_dist_if_necessary":
          by_product = max(x1.shape[-2], x2.shape[-2]) > 25
      elif compute_mode in ("use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"):
          by_product = compute_mode == "use_mm_for_euclid_dist"
      else:
          raise ValueError("unknown compute_mode")
      if p == 2 and by_product and x1.numel() > 0 and x2.numel() > 0:
          return _euclidean_distances(x1, x2)
      differences = x1[..., :, None, :] - x2[..., None, :, :]
      if x1.shape[-1] == 0:
          return differences.sum(-1)
      return linalg_vector_norm(differences, p, -1)
    promote: same(x1, x2)
    samples: ["randn(2, 3), randn(2, 2, 3)", "randn(2, 3), randn(2, 3), 1.5"]

  # Sums of weighted differences as products, which need no array of all the differences. They are
  # taken about one of the points, since they would cancel for a cloud far from the origin.
  - name: _euclidean_distances(Tensor self, Tensor other) -> Tensor
    forward: kernels.products.euclidean_distances(self, other)
    self, other: |
      weights = grad / result.masked_fill(result == 0, math.inf)
      origin = nan_to_num(other[..., :1, :].detach(), 0.0, 0.0, 0.0)
      x, y = self - origin, other - origin
      return (
          x * weights.sum(-1)[..., None] - matmul(weights, y) if grad_input_mask[0] else None,
          y * weights.sum(-2)[..., None] - matmul(weights.mT, x) if grad_input_mask[1] else None,
      )
    kind: cone
    axes: ... m (d), ... n (d) -> ... m n
    samples: ["randn(2, 3), randn(2, 4, 3)"]

cumulative:
  - name: cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor
    doc: The running sum along `dim`. Integers and bools add up in int64.
    forward: kernels.cumulative.running(np.add, self, dim, dtype)
    self: _reverse_cumsum(grad, dim)
    kind: linear
    axes: ... (n@dim)
    dtype: wide
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1", "randn(2, 3), -2", "randn(), 0"]

  - name: _reverse_cumsum(Tensor self, int dim) -> Tensor
    forward: kernels.cumulative.reverse_cumsum(self, dim)
    self: cumsum(grad, dim)
    kind: linear
    axes: ... (n@dim)
    dtype: wide
    complex: true
    samples: ["randn(2, 3), 1"]

  - name: cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor
    doc: The running product along `dim`. Its derivatives of every order are exact at zeros.
    forward: kernels.cumulative.running(np.multiply, self, dim, dtype)
    self: _cumprod_backward(grad, self.conj(), result.conj(), dim)
    result: _recurrence(self, self_t * _shifted(result, dim, 1, False), dim, False)
    axes: ... (n@dim)
    dtype: wide
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 4), 1", "randn(3, 2), 0", "randn(), 0", "randn(4) * tensor([1, 0, 1, 0]), 0"]

  # `products` is `cumprod(self, dim)`. The kernel divides by `self` wherever that is safe.
  - name: _cumprod_backward(Tensor incoming, Tensor self, Tensor products, int dim) -> Tensor
    forward: kernels.cumulative.cumprod_backward(incoming, self, products, dim)
    composite: |
      # An element past the last product that is used has no part in any, even if it is NaN.
      unused = _reverse_cumsum((incoming != 0).to(np.float64), dim) == 0
      links = where(unused & ~isfinite(self), 0, self)
      return _shifted(products, dim, 1, False) * _recurrence(links, incoming, dim, True)
    factors: [incoming]
    axes: ... (n@dim)
    complex: true
    samples: ["randn(3), tensor([2.0, 3.0, -1.0]), tensor([2.0, 6.0, -6.0]), 0"]

  # Each step is a `logaddexp` of the next element and the result so far.
  - name: logcumsumexp(Tensor self, int dim) -> Tensor
    doc: "`log(cumsum(exp(self), dim))`, with no needless overflow."
    forward: kernels.exponential.logcumsumexp(self, dim)
    self: |
      lead = _lead(self, dim).conj()
      return sigmoid(lead) * _recurrence(sigmoid(-lead), grad, dim, True)
    result: |
      lead = _lead(self, dim)
      return _recurrence(sigmoid(-lead), self_t * sigmoid(lead), dim, False)
    promote: float
    axes: ... (n@dim)
    complex: true
    variants: [method, out]
    samples: ["rand(2, 4), 1", "rand(3, 2), 0", "rand(), 0"]

  # How far each element is above the running value before it. The first is infinitely far.
  # A large result in single precision has too few digits left for this difference.
  - name: _lead(Tensor self, int dim) -> Tensor
    composite: |
      wide = _as(self, np.complex128 if self.is_complex() else np.float64)
      gaps = _gap(_shifted(wide, dim, 0, True), logcumsumexp(wide, dim))
      return _as(_shifted(gaps, dim, math.inf, False), self.dtype)
    verify_through: sigmoid(_lead(self, dim))
    samples: ["rand(4), 0"]

  # h[i] = terms[i] + links[i] * h[i - 1], or in reverse h[i] = terms[i] + links[i + 1] * h[i + 1].
  # Each is the other's transpose, so derivatives of every order need no division.
  - name: _recurrence(Tensor links, Tensor terms, int dim, bool reverse) -> Tensor
    forward: kernels.cumulative.recurrence(links, terms, dim, reverse)
    links: |
      back = _recurrence(links.conj(), grad, dim, not reverse)
      if reverse:
          return result.conj() * _shifted(back, dim, 0, False)
      return back * _shifted(result.conj(), dim, 0, False)
    terms: _recurrence(links.conj(), grad, dim, not reverse)
    factors: [terms]
    promote: common
    axes: ... (n@dim)
    complex: true
    samples: ["randn(2, 5), randn(2, 5), 1, False", "randn(4), randn(4), 0, True"]

  # Moves everything one step along `dim`, and puts `fill` in the place that is left.
  - name: _shifted(Tensor self, int dim, float fill, bool reverse) -> Tensor
    forward: kernels.cumulative.shifted(self, dim, fill, reverse)
    self: _shifted(grad, dim, 0, not reverse)
    result: _shifted(self_t, dim, 0, reverse)
    axes: ... (n@dim)
    complex: true
    samples: ["randn(2, 3), 1, 1.0, False", "randn(3), 0, 0.0, True"]

decompositions:
  # A vector moves towards each other one in inverse proportion to the gap between their values, so
  # the vectors of a repeated value have no derivative. A function of the matrix may have one, but
  # no cotangent holds its divided differences. So a loss that uses such a vector is refused, and
  # the terms of one that does not are dropped.
  - name: _tied_pairs(Tensor self) -> Tensor
    forward: kernels.spectra.ties(self)
    output_differentiability: [false]
    axes: ... (n) -> ... (n n)
    dtype: bool

  - name: _gap_marks(Tensor self, Tensor? check, ScalarType dtype) -> Tensor
    forward: kernels.spectra.gap_marks(self, check, dtype)
    output_differentiability: [false]
    axes: ... (n n), ... (_ _) -> ... (n n)
    samples: ["mask(2, 4, 4), zeros([2, 1, 1]), np.float64"]

  - name: _gaps(Tensor self, Tensor tied, Tensor? check=None) -> Tensor
    composite: self[..., None, :] - self[..., :, None] + _gap_marks(tied, check, self.dtype)
    complex: true
    samples: ["randn(3), eye(3) < 0"]
    verify_through: tril(_gaps(self, tied), -1)

  # Which vectors a loss depends on. A cotangent of 0 may have cancelled, as it does in f(A) where f
  # is 0, so it must be an exact zero, or else that of the value must be: then f is flat there. Only
  # an exact zero stays 0 against NaN, and only in a pass that follows exact zeros. A
  # cotangent that is NaN already is let through.
  - name: _used_vectors(Tensor self, Tensor? for_values) -> Tensor
    composite: |
      live = isnan(self * math.nan).any(-2)
      if for_values is not None:
          live = live & isnan(for_values * math.nan)
      return (live | (abs(self) > 0).any(-2)) & ~isnan(self).any(-2)
    output_differentiability: [false]

  # 0, unless `self` marks a used vector of a repeated value. Then NaN, which starts a pass that
  # follows exact zeros, and in that pass an error.
  - name: _repeats_checked(Tensor self, Tensor values, Tensor cotangent) -> Tensor
    composite: _refuse_repeats(self & isfinite(values), ~isnan(cotangent * 0 * math.nan).any())
    output_differentiability: [false]
    samples: ["tensor([False, False]), tensor([1.0, 2.0]), randn(2, 2)"]

  - name: _refuse_repeats(Tensor self, Tensor certain) -> Tensor
    forward: kernels.spectra.refuse_repeats(self, certain)
    output_differentiability: [false]
    axes: ... (n), (*_) -> ... (1 1)
    dtype: float32
    samples: ["mask(2, 3), tensor(False)"]

  # Vectors as the gradient of the values reads them. That has no derivative at a repeated value,
  # and says so by NaN as in PyTorch, since the loss has used no vector.
  - name: _frozen(Tensor self, Tensor mask) -> Tensor
    forward: self
    self: grad * ones_like(grad).masked_fill(mask, math.nan)
    mask: non_differentiable
    result: self_t
    kind: pointwise
    promote: none
    complex: true
    samples: ["randn(3), tensor([False, False, False])"]

  # Zero, or an error if the loss has the slope `self` along a choice that LAPACK is free to make.
  - name: _indifferent(Tensor self, Tensor cotangent, str what) -> Tensor
    forward: kernels.spectra.check_indifference(self, cotangent, what)
    output_differentiability: [false]
    axes: (*_) ->
    samples: ["zeros([2, 2]), randn(2, 2), 'a sign'"]

  - name: _phase_checked(Tensor self, Tensor cotangent) -> Tensor
    composite: |
      if not self.is_complex():
          return self
      turns = diagonal(self, 0, -2, -1).imag[..., None]
      return self + _indifferent(turns, cotangent, "the phase of a complex vector")
    complex: true
    samples: ["randn(2, 2), randn(2, 2)"]
    verify_through: _phase_checked(self + self.mH, cotangent)

  - name: linalg_eigh(Tensor self, str UPLO="L") -> (Tensor eigenvalues, Tensor eigenvectors)
    doc: The ascending eigenvalues and the eigenvectors of Hermitian matrices. The gradient is Hermitian.
    forward: kernels.spectra.eigh(self, UPLO)
    self: |
      tied = _tied_pairs(eigenvalues)
      if grads[1] is None:
          vectors = _frozen(eigenvectors, tied.any(-1)[..., None, :])
          return matmul(vectors * grads[0][..., None, :], vectors.mH)
      used = _used_vectors(grads[1], None if grads[0] is None else grads[0])
      gaps = _gaps(eigenvalues, tied, _repeats_checked(tied.any(-1) & used, eigenvalues, grads[1]))
      turns = _phase_checked(matmul(eigenvectors.mH, grads[1]), grads[1])
      inner = (turns - turns.mH) * 0.5 / gaps + diag_embed(grads[0])
      return matmul(eigenvectors, matmul(inner, eigenvectors.mH))
    result: |
      moved = matmul(eigenvectors.mH, matmul((self_t + self_t.mH) * 0.5, eigenvectors))
      turns = moved / _gaps(eigenvalues, _tied_pairs(eigenvalues))
      return diagonal(moved, 0, -2, -1).real, matmul(eigenvectors, turns)
    layout: [rows, columns]
    axes: ... (n n) -> ... (n), ... (n n)
    dtype: [real, same]
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3)", "randn(3, 3), 'U'"]
    verify_through: |
      values, vectors = linalg_eigh(self + self.mH, UPLO)
      return values, vectors * vectors[..., :1, :].conj()

  - name: linalg_eigvalsh(Tensor self, str UPLO="L") -> Tensor
    doc: The ascending eigenvalues of Hermitian matrices.
    forward: kernels.spectra.eigvalsh(self, UPLO)
    composite: linalg_eigh(self, UPLO)[0]
    axes: ... (n n) -> ... (n)
    dtype: real
    complex: true
    variants: [out]
    samples: ["randn(3, 3)"]
    verify_through: linalg_eigvalsh(self + self.mH, UPLO)

  - name: _eigenvalue_ties(Tensor self, Tensor values, Tensor left) -> (Tensor tied, Tensor defective)
    forward: kernels.spectra.eigenvalue_ties(self, values, left)
    output_differentiability: [false, false]
    axes: ... (n n), ... (n), ... (n n) -> ... (n n), ... (n)
    dtype: bool
    samples: ["randn(2, 3, 3), randn(2, 3), randn(2, 3, 3)"]

  # The vectors keep unit length, which takes their own direction out of their derivative.
  - name: linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)
    doc: The eigenvalues and the unit eigenvectors of square matrices, as complex tensors.
    forward: kernels.spectra.eig(self)
    self: |
      left = _inverse_or_nan(eigenvectors)
      tied, defective = _eigenvalue_ties(self, eigenvalues, left)
      weights = grads[0].masked_fill(defective & (grads[0] != 0), math.nan)
      if grads[1] is None:
          return matmul(left.mH * weights[..., None, :], _frozen(eigenvectors, tied.any(-1)[..., None, :]).mH)
      used = _used_vectors(grads[1], None if grads[0] is None else grads[0])
      gaps = _gaps(eigenvalues.conj(), tied, _repeats_checked(tied.any(-1) & used, eigenvalues, grads[1]))
      turns = _phase_checked(matmul(eigenvectors.mH, grads[1]), grads[1])
      stretches = diagonal(turns, 0, -2, -1).real[..., None, :]
      turns = turns - matmul(eigenvectors.mH, eigenvectors) * stretches
      return matmul(left.mH, matmul(turns / gaps + diag_embed(weights), eigenvectors.mH))
    result: |
      left = _inverse_or_nan(eigenvectors)
      tied, defective = _eigenvalue_ties(self, eigenvalues, left)
      moved = matmul(left, matmul(_cast(self_t, left.dtype), eigenvectors))
      change = matmul(eigenvectors, moved / _gaps(eigenvalues, tied))
      stretches = (eigenvectors.conj() * change).sum(-2).real[..., None, :]
      values = diagonal(moved, 0, -2, -1).masked_fill(defective, math.nan)
      return values, change - eigenvectors * stretches
    layout: [rows, columns]
    axes: ... (n n) -> ... (n), ... (n n)
    dtype: complex
    complex: true
    variants: [out]
    samples: ["0.3 * randn(2, 3, 3) + diag_embed(tensor([1.0, 3.0, 5.0]))", "0.3 * randn(2, 2) + tensor([[0.0, 2.0], [-2.0, 0.0]])"]
    verify_through: |
      values, vectors = linalg_eig(self)
      return matmul(vectors * exp(values / 3)[..., None, :], vectors.mH)

  - name: linalg_eigvals(Tensor self) -> Tensor
    doc: The eigenvalues of square matrices, as a complex tensor.
    forward: kernels.spectra.eigvals(self)
    composite: linalg_eig(self)[0]
    axes: ... (n n) -> ... (n)
    dtype: complex
    complex: true
    variants: [out]
    samples: ["randn(3, 3)"]
    verify_through: exp(linalg_eigvals(self)).sum()

  - name: _negligible(Tensor self) -> Tensor
    forward: kernels.spectra.negligible(self)
    output_differentiability: [false]
    axes: ... (n)
    dtype: bool

  # With M = Uᴴ dA V, the Hermitian part of M turns U and V together, over the values' differences,
  # and its skew part turns them against each other, over their sums. The longer of U and V also
  # leaves its span, over the values themselves. That fails for a zero value, as a tie does.
  - name: _svd(Tensor self, bool full) -> (Tensor U, Tensor S, Tensor Vh, Tensor spare_u, Tensor spare_v)
    forward: kernels.spectra.svd(self, full)
    self: |
      tied, zero, rows = _tied_pairs(S), _negligible(S), U.shape[-2]
      if grads[0] is None and grads[2] is None:
          fragile = tied.any(-1) | zero if rows != Vh.shape[-1] or U.is_complex() else tied.any(-1)
          return matmul(_frozen(U, fragile[..., None, :]) * grads[1][..., None, :], _frozen(Vh, fragile[..., None]))
      for_u, for_v, for_values = grads[0], grads[2].mH, None if grads[1] is None else grads[1]
      both = cat([for_u, for_v], -2)
      used_u, used_v = _used_vectors(both[..., :rows, :], for_values), _used_vectors(both[..., rows:, :], for_values)
      trouble = tied.any(-1) & (used_u | used_v)
      if rows != Vh.shape[-1]:
          trouble = trouble | (zero & (used_u if rows > Vh.shape[-1] else used_v))
      elif U.is_complex():
          trouble = trouble | (zero & used_u & used_v)
      gaps = _gaps(S, tied, _repeats_checked(trouble, S, both))
      left, right = matmul(U.mH, for_u), matmul(Vh, for_v)
      together, against = _phase_checked(left + right, both), left - right
      inner = (together - together.mH) / gaps + (against - against.mH) / _value_sums(S, zero, False)
      inner = matmul(U, inner * 0.5 + diag_embed(grads[1]))
      divisors = S.masked_fill(zero, math.inf)[..., None, :]
      if rows > S.shape[-1]:
          inner = inner + (for_u - matmul(U, left)) / divisors
      if Vh.shape[-1] > S.shape[-1]:
          return matmul(inner, Vh) + matmul(U, ((for_v - matmul(Vh.mH, right)) / divisors).mH)
      return matmul(inner, Vh)
    result: |
      zero = _negligible(S)
      divisors = (S + _repeat_marks(zero, S.dtype))[..., None, :]
      moved = matmul(U.mH, matmul(self_t, Vh.mH))
      together = (moved + moved.mH) * 0.5 / _gaps(S, _tied_pairs(S))
      against = (moved - moved.mH) * 0.5 / _value_sums(S, zero, U.is_complex())
      u_t, v_t = matmul(U, together + against), matmul(Vh.mH, together - against)
      if U.shape[-2] > S.shape[-1]:
          u_t = u_t + (matmul(self_t, Vh.mH) - matmul(U, moved)) / divisors
      if Vh.shape[-1] > S.shape[-1]:
          outside = matmul(self_t.mH, U) - matmul(Vh.mH, moved.mH)
          v_t = v_t + outside / divisors
      return u_t, diagonal(moved, 0, -2, -1).real, v_t.mH
    output_differentiability: [true, true, true, false, false]
    axes: ... (m n) -> ... (m k), ... (k), ... (k n), ... (m p), ... (n q)
    where: |
      k = min(self.shape[-2:])
      p, q = (full * (size - k) for size in self.shape[-2:])
    dtype: [same, real, same, same, same]
    complex: true
    samples: ["randn(2, 3, 3), False", "randn(4, 2), False", "randn(2, 4), False"]
    verify_through: |
      u, values, vh, spare_u, spare_v = _svd(self, full)
      return values, u * u[..., :1, :].conj(), vh * u[..., :1, :].mT

  - name: _repeat_marks(Tensor self, ScalarType dtype) -> Tensor
    forward: kernels.spectra.repeat_marks(self, dtype)
    output_differentiability: [false]
    axes: ...
    samples: ["mask(2, 3), np.float64"]

  # Two zeros are a tie, which the gaps see to. A single one frees the phase between its u and v.
  - name: _value_sums(Tensor self, Tensor zero, bool phases) -> Tensor
    composite: |
      sums = self[..., None, :] + self[..., :, None]
      sums = sums.masked_fill(zero[..., None, :] & zero[..., :, None], math.inf)
      return sums + _repeat_marks(diag_embed(zero), self.dtype) if phases else sums
    samples: ["rand(2), tensor([False, False]), True"]

  # Orthonormal columns, with `spare` ones that complete them. Those must follow to stay orthogonal,
  # but how they turn among themselves is arbitrary.
  - name: _completed(Tensor self, Tensor spare) -> Tensor
    forward: np.concatenate([self, spare], -1)
    self: |
      k = result.shape[-1] - spare.shape[-1]
      rest, for_rest = result[..., k:], grad[..., k:]
      turns = matmul(rest.mH, for_rest)
      check = _indifferent(turns - turns.mH, for_rest, "the choice of the basis that completes a factor")
      return grad[..., :k] + check - matmul(rest, matmul(for_rest.mH, result[..., :k]))
    spare: non_differentiable
    result: cat([self_t, -matmul(self, matmul(self_t.mH, result[..., self.shape[-1]:]))], -1)
    axes: ... (m _), ... (m _) -> ... (m n)
    where: n = self.shape[-1] + spare.shape[-1]
    complex: true
    samples: ["randn(4, 2), eye(4)"]
    verify_through: |
      q, r, others = _qr(self, True)
      rest = _completed(q, others)[:, 2:]
      return matmul(rest, rest.mH)

  - name: linalg_svd(Tensor self, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor S, Tensor Vh)
    doc: The singular value decomposition, with descending values.
    composite: |
      if driver is not None:
          raise ValueError("driver chooses among CUDA's routines, and must be None")
      u, values, vh, spare_u, spare_v = _svd(self, full_matrices)
      if spare_u.shape[-1] > 0:
          u = _completed(u, spare_u)
      if spare_v.shape[-1] > 0:
          vh = _completed(vh.mH, spare_v).mH
      return u, values, vh
    layout: [columns, rows, columns]
    complex: true
    variants: [out]
    samples: ["randn(3, 2)", "randn(2, 3)"]
    verify_through: |
      u, values, vh = linalg_svd(self)
      return values, u * u[:1].conj(), vh * vh[:, :1].conj()

  - name: linalg_svdvals(Tensor self) -> Tensor
    doc: The singular values, descending.
    forward: kernels.spectra.svdvals(self)
    composite: _svd(self, False)[1]
    axes: ... (m n) -> ... (k)
    where: k = min(self.shape[-2:])
    dtype: real
    complex: true
    variants: [out]
    samples: ["randn(3, 2)"]

  - name: svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)
    doc: The older form of `linalg.svd`, which is reduced by default and gives V, not its adjoint.
    composite: |
      u, values, vh = linalg_svd(self, not some or not compute_uv)
      return (u, values, vh.mH) if compute_uv else (zeros_like(u), values, zeros_like(vh))
    complex: true
    variants: [method, out]
    samples: ["randn(3, 2)"]
    verify_through: |
      u, values, v = svd(self)
      return values, matmul(u, v.mH)

  - name: _dependent_columns(Tensor self) -> Tensor
    forward: kernels.spectra.dependent_columns(self)
    output_differentiability: [false]
    axes: ... (n n) -> ...
    dtype: bool
    samples: ["randn(2, 3, 3)"]

  # Qᴴ dA R⁻¹ = Qᴴ dQ + dR R⁻¹ is a skew matrix plus an upper triangular one with a real diagonal.
  # The columns of a wide matrix beyond the square are Q times those of R.
  - name: _qr(Tensor self, bool complete) -> (Tensor Q, Tensor R, Tensor spare)
    forward: kernels.spectra.qr(self, complete)
    self: |
      k = R.shape[-2]
      square, for_q, for_r = R[..., :k], grads[0], grads[1]
      if R.shape[-1] > k:
          for_q = for_q + matmul(Q, matmul(R[..., k:], for_r[..., k:].mH))
      inner = _mirrored_lower(matmul(square, triu(for_r[..., :k]).mH) - matmul(for_q.mH, Q))
      square = square.masked_fill(_dependent_columns(square)[..., None, None], math.nan)
      first = _solve_triangular(square, (for_q + matmul(Q, inner)).mH, True).mH
      return cat([first, matmul(Q, for_r[..., k:])], -1) if R.shape[-1] > k else first
    output_differentiability: [true, true, false]
    axes: ... (m n) -> ... (m k), ... (k n), ... (m p)
    where: |
      k = min(self.shape[-2:])
      p = complete * (self.shape[-2] - k)
    complex: true
    samples: ["randn(2, 3, 2), False", "randn(2, 3), False"]

  - name: linalg_qr(Tensor self, str mode="reduced") -> (Tensor Q, Tensor R)
    doc: The QR decomposition. `mode` is "reduced", "complete", or "r" for an empty Q.
    composite: |
      if mode not in ("reduced", "complete", "r"):
          raise ValueError("mode must be 'reduced', 'complete' or 'r'")
      q, r, spare = _qr(self, mode == "complete")
      if spare.shape[-1] > 0:
          padding = zeros(tuple(r.shape[:-2]) + (spare.shape[-1], r.shape[-1]), dtype=r.dtype)
          return _completed(q, spare), cat([r, padding], -2)
      return zeros((0,), dtype=r.dtype) if mode == "r" else q, r
    layout: columns
    complex: true
    variants: [out]
    samples: ["randn(3, 2)", "randn(3, 2, real=True), 'complete'"]

  - name: qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)
    doc: The older form of `linalg.qr`.
    composite: linalg_qr(self, "reduced" if some else "complete")
    complex: true
    variants: [method, out]
    samples: ["randn(3, 2)"]

  # For a matrix with no more columns than rows. The singular values that a tolerance cuts off still
  # pull on the subspace that is kept. With D for their part of the matrix, that subspace turns by
  # the solution of a Stein equation. Where D is zero, this is the formula for a constant rank.
  - name: _pinv(Tensor self, Tensor? atol, Tensor? rtol) -> (Tensor inverse, Tensor dropped, Tensor rank)
    forward: kernels.spectra.pseudoinverse(self, atol, rtol)
    self: |
      gram, turn = matmul(inverse, inverse.mH), matmul(grad, inverse.mH)
      outside = matmul(grad.mH, gram)
      total = outside - matmul(self, matmul(inverse, outside)) - matmul(inverse.mH, turn)
      if atol is not None or rtol is not None:
          # The difference has the derivative of D, and `dropped` is its value without cancellation.
          rest = self - matmul(self, matmul(inverse, self))
          rest = rest - rest.detach() + dropped
          turn = _stein(matmul(rest.mH, rest), gram, turn + matmul(rest.mH, outside))
          total = total + matmul(rest, matmul(turn, gram))
      return total + matmul(inverse.mH, turn.mH - matmul(turn.mH, matmul(inverse, self)))
    atol: non_differentiable
    rtol: non_differentiable
    output_differentiability: [true, false, false]
    axes: ... (m n), ..., ... -> ... (n m), ... (m n), ...
    dtype: [self, self, int64]
    complex: true
    samples:
      - randn(2, 3, 2), None, None
      - 0.1 * randn(4, 3) + eye(4)[:, :3] * tensor([3.0, 2.0, 0.5]), tensor(1.2), None

  - name: _stein(Tensor self, Tensor right, Tensor constant) -> Tensor
    forward: kernels.spectra.stein(self, right, constant)
    self, right, constant: |
      back = _stein(self.mH, right.mH, grad)
      return matmul(back, matmul(result, right).mH), matmul(matmul(self, result).mH, back), back
    factors: [constant]
    axes: ... (m m), ... (n n), ... (m n) -> constant=... (m n)
    complex: true
    samples: ["0.1 * randn(2, 2), 0.1 * randn(3, 3), randn(2, 3)"]
    verify_through: _stein(self + self.mH, right + right.mH, constant)

  - name: _pinv_and_rank(Tensor self, Tensor? atol, Tensor? rtol) -> (Tensor inverse, Tensor rank)
    composite: |
      kernels.matrices.check(self.shape, self.dtype, False)
      wide = self.shape[-1] > self.shape[-2]
      found, dropped, count = _pinv(self.mT if wide else self, atol, rtol)
      return found.mT if wide else found, count
    complex: true
    samples: ["randn(2, 3), None, None"]

  # The lower triangle stands for the matrix, and as in `eigh` the gradient is that of the whole.
  - name: _as_hermitian(Tensor self) -> Tensor
    forward: kernels.matrices.mirrored(self)
    self: grad
    result: self_t
    axes: ... (n n)
    complex: true
    samples: ["randn(2, 2)"]
    verify_through: _as_hermitian(self + self.mH)

  - name: linalg_pinv(Tensor self, Tensor? rcond=None, bool hermitian=False, *, Tensor? atol=None, Tensor? rtol=None) -> Tensor
    doc: The pseudoinverse, without the singular values up to `max(atol, rtol * largest)`.
    composite: |
      if rcond is not None and rtol is not None:
          raise ValueError("rcond is another name for rtol; give only one of them")
      matrix = _as_hermitian(self) if hermitian else self
      return _pinv_and_rank(matrix, atol, rtol if rcond is None else rcond)[0]
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: pinverse(Tensor self, float rcond=1e-15) -> Tensor
    doc: The older form of `linalg.pinv`.
    composite: linalg_pinv(self, rcond)
    complex: true
    variants: [method]
    samples: ["randn(2, 3)"]

  - name: linalg_matrix_rank(Tensor self, Tensor? tol=None, bool hermitian=False, *, Tensor? atol=None, Tensor? rtol=None) -> Tensor
    doc: The number of singular values above `max(atol, rtol * largest)`.
    forward: |
      if tol is not None and (atol is not None or rtol is not None):
          raise ValueError("give either tol, or atol and rtol")
      matrix = kernels.matrices.mirrored(self) if hermitian else self
      return kernels.spectra.rank(matrix, *((atol, rtol) if tol is None else (tol, 0)))
    output_differentiability: [false]
    axes: ... (m n), ..., ..., ... -> ...
    dtype: int64
    variants: [out]
    samples: ["randn(2, 3, 4), rand(2)"]

  - name: linalg_lstsq(Tensor A, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor solution, Tensor residuals, Tensor rank, Tensor singular_values)
    doc: The least-squares solution of least norm. `driver` only chooses which other results are filled.
    composite: |
      if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
          raise ValueError("driver must be 'gels', 'gelsy', 'gelsd' or 'gelss'")
      vectors = b.dim() == 1 or (b.dim() > 1 and tuple(b.shape) == tuple(A.shape[:-1]))
      sides = b[..., None] if vectors else b
      if A.dim() < 2 or sides.dim() < 2 or sides.shape[-2] != A.shape[-2]:
          raise ValueError("expected matrices with the same number of rows")
      found, count = _pinv_and_rank(A, None, rcond)
      x = matmul(found, sides)
      errors = values = zeros((0,), dtype=A.real.dtype)
      if driver not in (None, "gelsy") and A.shape[-2] > A.shape[-1]:
          misfit = matmul(A, x) - sides
          errors = (misfit * misfit.conj()).real.sum(-2)
      if driver in ("gelsd", "gelss"):
          values = linalg_svdvals(A)
      if driver == "gels":
          count = zeros((0,), dtype=np.int64)
      return x[..., 0] if vectors else x, errors, count, values
    promote: same
    layout: [columns, rows, rows, rows]
    complex: true
    variants: [out]
    samples: ["randn(3, 2), randn(3)", "randn(3, 2), randn(3, 2), driver='gelsd'"]

elementary:
  - name: exp(Tensor self) -> Tensor
    doc: "`e ** self`."
    forward: np.exp(self)
    self: grad * result.conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: exp2(Tensor self) -> Tensor
    doc: "`2 ** self`."
    forward: np.exp2(self)
    ufunc: sp.exp2
    self: grad * result.conj() * math.log(2)
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  # `result + 1` would round a small slope to zero.
  - name: expm1(Tensor self) -> Tensor
    doc: "`exp(self) - 1`, accurate near 0."
    forward: np.expm1(self)
    ufunc: sp.expm1
    self: grad * exp(self.conj())
    copies: [self]
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: log(Tensor self) -> Tensor
    doc: The natural logarithm.
    forward: np.log(self)
    self: grad / self.conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: log2(Tensor self) -> Tensor
    doc: The logarithm to base 2.
    forward: np.log2(self)
    self: grad / self.conj() / math.log(2)
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: log10(Tensor self) -> Tensor
    doc: The logarithm to base 10.
    forward: np.log10(self)
    self: grad / math.log(10) / self.conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: log1p(Tensor self) -> Tensor
    doc: "`log(1 + self)`, accurate near 0."
    forward: np.log1p(self)
    ufunc: sp.log1p
    self: grad / (1 + self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: sqrt(Tensor self) -> Tensor
    doc: The square root.
    forward: np.sqrt(self)
    self: grad / (2 * result.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: rsqrt(Tensor self) -> Tensor
    doc: "`1 / sqrt(self)`."
    forward: 1 / np.sqrt(self)
    self: -0.5 * grad * result.conj() * result.conj() * result.conj()
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]

  - name: sin(Tensor self) -> Tensor
    doc: The sine.
    forward: np.sin(self)
    self: grad * cos(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: cos(Tensor self) -> Tensor
    doc: The cosine.
    forward: np.cos(self)
    self: -grad * sin(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  # Far from the real axis, `1 + result * result` cancels.
  - name: tan(Tensor self) -> Tensor
    doc: The tangent.
    forward: np.tan(self)
    self: |
      if self.is_complex():
          return _tanh_backward(grad, complex(self.imag, self.real))
      return grad * (1 + result * result)
    copies: [self]
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: asin(Tensor self) -> Tensor
    doc: The inverse sine.
    forward: np.arcsin(self)
    self: grad / _root(self, -1).conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arcsin]

  - name: acos(Tensor self) -> Tensor
    doc: The inverse cosine.
    forward: np.arccos(self)
    self: -grad / _root(self, -1).conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arccos]

  - name: atan(Tensor self) -> Tensor
    doc: The inverse tangent.
    forward: np.arctan(self)
    self: grad * _atan_slope(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arctan]

  - name: sinh(Tensor self) -> Tensor
    doc: The hyperbolic sine.
    forward: np.sinh(self)
    self: grad * cosh(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  - name: cosh(Tensor self) -> Tensor
    doc: The hyperbolic cosine.
    forward: np.cosh(self)
    self: grad * sinh(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]

  # `1 - result * result` loses every digit once the result rounds to 1.
  - name: tanh(Tensor self) -> Tensor
    doc: The hyperbolic tangent.
    forward: np.tanh(self)
    self: _tanh_backward(grad, self.conj())
    copies: [self]
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: asinh(Tensor self) -> Tensor
    doc: The inverse hyperbolic sine.
    forward: np.arcsinh(self)
    self: grad / (_root(self, 1).conj() if self.is_complex() else hypot(self, 1))
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arcsinh]

  - name: acosh(Tensor self) -> Tensor
    doc: The inverse hyperbolic cosine.
    forward: np.arccosh(self)
    self: |
      x = self if self.is_complex() else abs(self)
      return grad / (sqrt(x - 1) * sqrt(x + 1)).conj()
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arccosh]
    samples: ["rand(2, 3, low=1.2, high=4)"]

  - name: atanh(Tensor self) -> Tensor
    doc: The inverse hyperbolic tangent.
    forward: np.arctanh(self)
    self: grad / _one_minus_square(self.conj())
    kind: pointwise
    complex: true
    variants: [method, inplace, out]
    aliases: [arctanh]

  - name: sigmoid(Tensor self) -> Tensor
    doc: "`1 / (1 + exp(-self))`."
    forward: kernels.elementary.sigmoid(self)
    ufunc: sp.expit
    composite: 1 / (1 + exp(-self))
    self: _sigmoid_backward(grad, self.conj())
    copies: [self]
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: sinc(Tensor self) -> Tensor
    doc: "`sin(pi * self) / (pi * self)`, and 1 at 0."
    forward: kernels.elementary.sinc(self)
    self: grad * _sinc_derivative(self.conj(), 1)
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: deg2rad(Tensor self) -> Tensor
    doc: Degrees as radians.
    forward: np.deg2rad(self)
    self: deg2rad(grad)
    kind: [pointwise, linear]
    variants: [method, inplace, out]

  - name: rad2deg(Tensor self) -> Tensor
    doc: Radians as degrees.
    forward: np.rad2deg(self)
    self: rad2deg(grad)
    kind: [pointwise, linear]
    variants: [method, inplace, out]

  - name: floor(Tensor self) -> Tensor
    doc: Rounds down.
    forward: np.floor(self)
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    promote: common
    variants: [method, inplace, out]

  - name: ceil(Tensor self) -> Tensor
    doc: Rounds up.
    forward: np.ceil(self)
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    promote: common
    variants: [method, inplace, out]

  - name: trunc(Tensor self) -> Tensor
    doc: Rounds towards zero.
    forward: np.trunc(self)
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    promote: common
    variants: [method, inplace, out]
    aliases: [fix]

  - name: round(Tensor self) -> Tensor
    doc: Rounds to the nearest integer, and halves to the even one.
    forward: np.rint(self) if self.dtype.kind in "fc" else self
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    promote: common
    variants: [method, inplace, out]

  - name: round.decimals(Tensor self, *, int decimals) -> Tensor
    doc: Rounds to `decimals` places, which may be negative.
    forward: np.round(self, decimals)
    self: zeros_like(grad)
    kind: pointwise
    switch: step
    variants: [method, inplace, out]
    samples: ["randn(2, 3), decimals=1"]

  - name: frac(Tensor self) -> Tensor
    doc: "`self - trunc(self)`."
    forward: self - np.trunc(self)
    self: grad
    kind: pointwise
    switch: wrap
    variants: [method, inplace, out]

  - name: _tanh_backward(Tensor incoming, Tensor self) -> Tensor
    forward: kernels.elementary.tanh_backward(incoming, self)
    composite: incoming / cosh(self) / cosh(self)
    incoming: _tanh_backward(grad, self.conj())
    self: -2 * grad * result.conj() * tanh(self.conj())
    factors: [incoming]
    kind: pointwise
    fresh: true
    complex: true

  - name: _sigmoid_backward(Tensor incoming, Tensor self) -> Tensor
    forward: kernels.elementary.sigmoid_backward(incoming, self)
    composite: incoming / (2 + exp(self) + 1 / exp(self))
    incoming: _sigmoid_backward(grad, self.conj())
    self: -grad * result.conj() * tanh(self.conj() / 2)
    factors: [incoming]
    kind: pointwise
    fresh: true
    complex: true

  # The product is accurate near 1, and the slope near 0.
  - name: _one_minus_square(Tensor self) -> Tensor
    forward: (1 - self) * (1 + self)
    self: -2 * grad * self.conj()
    kind: pointwise
    complex: true

  # sqrt(1 + sign * self ** 2)
  - name: _root(Tensor self, int sign) -> Tensor
    forward: kernels.elementary.root(self, sign)
    self: grad * sign * (self.conj() / result.conj())
    kind: pointwise
    complex: true
    samples: ["rand(2, 3), 1", "rand(2, 3), -1"]

  # The quotient rule would square the result, which underflows before the curvature does.
  - name: _atan_slope(Tensor self) -> Tensor
    forward: 1 / (1 + self * self)
    self: -2 * grad * result.conj() * (self.conj() * result.conj())
    kind: pointwise
    complex: true

  - name: _sinc_derivative(Tensor self, int order) -> Tensor
    forward: kernels.elementary.sinc_derivative(self, order)
    self: grad * _sinc_derivative(self.conj(), order + 1)
    kind: pointwise
    complex: true
    samples: ["randn(2, 3), 1", "randn(2, 3), 3"]

exponential:
  - name: logaddexp(Tensor self, Tensor other) -> Tensor
    doc: "`log(exp(self) + exp(other))`, with no needless overflow."
    forward: kernels.exponential.logaddexp(self, other)
    ufunc: np.logaddexp
    self: grad * sigmoid(_gap(self, other)).conj()
    other: grad * sigmoid(-_gap(self, other)).conj()
    kind: pointwise
    promote: float
    complex: true
    variants: [method, out]

  - name: logaddexp2(Tensor self, Tensor other) -> Tensor
    doc: "`log2(2 ** self + 2 ** other)`, with no needless overflow."
    forward: np.logaddexp2(self, other)
    self: grad * sigmoid(_gap(self, other) * math.log(2))
    other: grad * sigmoid(_gap(self, other) * -math.log(2))
    kind: pointwise
    variants: [method, out]

  # `self - other`, where equal infinities count as a tie.
  - name: _gap(Tensor self, Tensor other) -> Tensor
    forward: kernels.exponential.gap(self, other)
    self: grad
    other: -grad
    kind: pointwise
    complex: true

  - name: logsumexp(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor
    doc: "`log(sum(exp(self), dim))`, with no needless overflow."
    forward: kernels.exponential.logsumexp(self, dim, keepdim)
    composite: |
      peak = amax(self.real, dim, True)
      return _as_reduced(log(sum(exp(_gap(self, peak)), dim, True)) + peak, self.shape, dim, keepdim)
    self: _kept(grad, self.shape, dim) * _shares(self, dim).conj()
    result: sum(self_t * _shares(self, dim), dim, keepdim)
    kind: reduction
    promote: float
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3), 1", "randn(2, 3, 2), (0, -1), True", "randn(), 0"]

  # A softmax over several axes. `exp(self - logsumexp(self))` would not add up to 1 for large
  # values. The Jacobian ignores a constant, so the gradient of a dominant share is taken off
  # first: that keeps the digits which `1 - share` would lose.
  - name: _shares(Tensor self, int[]? dim) -> Tensor
    forward: kernels.exponential.shares(self, dim)
    composite: |
      terms = exp(_gap(self, amax(self.real, dim, True)))
      return terms / sum(terms, dim, True)
    self: |
      rest = grad - sum(where(result.real > 0.5, grad, 0), dim, True)
      return result.conj() * (rest - sum(rest * result.conj(), dim, True))
    axes: ... (*r@dim)
    complex: true
    samples: ["randn(2, 3), 1", "randn(2, 2), None"]

  - name: logit(Tensor self, float? eps=None) -> Tensor
    doc: "`log(p / (1 - p))`, where `p` is `self`, clamped to `[eps, 1 - eps]` if `eps` is given."
    forward: kernels.exponential.logit(self, eps)
    ufunc: sp.logit
    self: |
      if eps is None or eps < 0:
          return grad / where((self < 0) | (self > 1), math.nan, self * (1 - self))
      outside = (self < eps) | (self > 1 - eps)
      return where(outside, 0, grad / where(outside, 1, self * (1 - self)))
    kind: pointwise
    promote: float
    variants: [method, inplace, out]
    samples: ["rand(2, 3)", "rand(2, 3), 0.3"]

  # Where `self` is 0 the value does not depend on `other`, even outside the logarithm's domain.
  - name: xlogy(Tensor self, Tensor other) -> Tensor
    doc: "`self * log(other)`, and 0 where `self` is 0."
    forward: kernels.exponential.times_log(self, other, np.log)
    ufunc: sp.xlogy
    self: grad * log(where((self == 0) & (other <= 0), 1, other))
    other: grad * (self / where((self == 0) & (other == 0), 1, other))
    factors: [self]
    kind: pointwise
    promote: float
    variants: [method, inplace, out]

  - name: special_xlog1py(Tensor self, Tensor other) -> Tensor
    doc: "`self * log1p(other)`, and 0 where `self` is 0."
    forward: kernels.exponential.times_log(self, other, np.log1p)
    ufunc: sp.xlog1py
    self: grad * log1p(where((self == 0) & (other <= -1), 0, other))
    other: grad * (self / where((self == 0) & (other == -1), 1, 1 + other))
    factors: [self]
    kind: pointwise
    promote: float
    variants: [out]

  - name: ldexp(Tensor self, Tensor other) -> Tensor
    doc: "`self * 2 ** other`."
    composite: self * exp2(other)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]

extrema:
  - name: amax(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor
    doc: The largest value over `dim`, or of everything. Ties share the gradient.
    forward: kernels.extrema.extreme(np.maximum, self, dim, keepdim)
    self: _among_ties(grad, self, result, dim)
    result: _mean_of_ties(self_t, self, result, dim, keepdim)
    kind: reduction
    switch: kink
    combine: max(self)
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3, 2), (0, -1)", "randn(2, 3), 1, True", "randn(), 0"]

  - name: amin(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor
    doc: The smallest value over `dim`, or of everything. Ties share the gradient.
    forward: kernels.extrema.extreme(np.minimum, self, dim, keepdim)
    self: _among_ties(grad, self, result, dim)
    result: _mean_of_ties(self_t, self, result, dim, keepdim)
    kind: reduction
    switch: kink
    combine: min(self)
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3, 2), (0, -1)", "randn(2, 3), 1, True", "randn(), 0"]

  # Where `self` attains its extreme. A NaN is always the extreme.
  - name: _ties(Tensor self, Tensor extreme, int[]? dim) -> Tensor
    forward: kernels.extrema.ties(self, extreme, dim)
    output_differentiability: [false]
    axes:
      - ... (*r@dim), ... (*r@dim) -> ... (*r@dim) if kept
      - ... (*r@dim), ... -> ... (*r@dim) if dropped
      - (*s), (*_) -> (*s)
    where: |
      kept = len(extreme.shape) == len(self.shape)
      dropped = len(extreme.shape) == len(kernels.axes.dropped_shape(self.shape, dim))
    dtype: bool
    samples: ["randn(2, 3), randn(2), 1"]

  - name: _among_ties(Tensor amount, Tensor self, Tensor extreme, int[]? dim) -> Tensor
    composite: |
      ties = _ties(self, extreme, dim)
      return where(ties, _kept(amount, self.shape, dim) / _cast(sum(ties, dim, True), amount.dtype), 0)
    samples: ["randn(2), tensor([[1.0, 1.0], [0.0, 2.0]]), tensor([1.0, 2.0]), 1"]

  - name: _mean_of_ties(Tensor values, Tensor self, Tensor extreme, int[]? dim, bool keepdim) -> Tensor
    composite: |
      ties = _ties(self, extreme, dim)
      return sum(where(ties, values, 0), dim, keepdim) / _cast(sum(ties, dim, keepdim), values.dtype)
    samples: ["randn(2, 2), tensor([[1.0, 1.0], [0.0, 2.0]]), tensor([1.0, 2.0]), 1, False"]

  - name: aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)
    doc: "`amin` and `amax`."
    composite: amin(self, dim, keepdim), amax(self, dim, keepdim)
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), dim=1, keepdim=True"]

  - name: max(Tensor self) -> Tensor
    doc: The largest element. Ties share the gradient.
    composite: amax(self)
    variants: [method, out]

  - name: max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The largest value along `dim` and its first position, which takes the whole gradient.
    forward: kernels.extrema.with_position(np.argmax, self, dim, keepdim)
    composite: |
      places = argmax(self, dim, True)
      found = _as_reduced(gather(self, dim, places), self.shape, dim, keepdim)
      return found, places.reshape(found.shape)
    self: _gather_backward(_kept(grad, self.shape, dim), self.shape, dim, _kept(indices, self.shape, dim))
    result: reshape(gather(self_t, dim, _kept(indices, self.shape, dim)), indices.shape)
    output_differentiability: [true, false]
    kind: reduction
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 3), 1", "randn(2, 3), 0, True", "randn(), 0"]

  - name: max.other(Tensor self, Tensor other) -> Tensor
    doc: "`maximum(self, other)`."
    composite: maximum(self, other)
    kind: pointwise
    variants: [method, out]

  - name: argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor
    doc: The first position of the largest value along `dim`, or in the flattened tensor.
    forward: kernels.extrema.position(np.argmax, self, dim, keepdim)
    output_differentiability: [false]
    kind: reduction
    dtype: int64
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 1, True"]

  - name: cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)
    doc: The largest value so far along `dim`, and its latest position.
    forward: kernels.extrema.running(np.maximum, self, dim)
    self: scatter_add(zeros_like(self), dim, indices, grad)
    result: gather(self_t, dim, indices)
    output_differentiability: [true, false]
    axes: ... (n@dim)
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 4), 1", "randn(), 0"]

  - name: min(Tensor self) -> Tensor
    doc: The smallest element. Ties share the gradient.
    composite: amin(self)
    variants: [method, out]

  - name: min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The smallest value along `dim` and its first position, which takes the whole gradient.
    forward: kernels.extrema.with_position(np.argmin, self, dim, keepdim)
    composite: |
      places = argmin(self, dim, True)
      found = _as_reduced(gather(self, dim, places), self.shape, dim, keepdim)
      return found, places.reshape(found.shape)
    self: _gather_backward(_kept(grad, self.shape, dim), self.shape, dim, _kept(indices, self.shape, dim))
    result: reshape(gather(self_t, dim, _kept(indices, self.shape, dim)), indices.shape)
    output_differentiability: [true, false]
    kind: reduction
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 3), 1", "randn(2, 3), 0, True", "randn(), 0"]

  - name: min.other(Tensor self, Tensor other) -> Tensor
    doc: "`minimum(self, other)`."
    composite: minimum(self, other)
    kind: pointwise
    variants: [method, out]

  - name: argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor
    doc: The first position of the smallest value along `dim`, or in the flattened tensor.
    forward: kernels.extrema.position(np.argmin, self, dim, keepdim)
    output_differentiability: [false]
    kind: reduction
    dtype: int64
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 1, True"]

  - name: cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)
    doc: The smallest value so far along `dim`, and its latest position.
    forward: kernels.extrema.running(np.minimum, self, dim)
    self: scatter_add(zeros_like(self), dim, indices, grad)
    result: gather(self_t, dim, indices)
    output_differentiability: [true, false]
    axes: ... (n@dim)
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 4), 1", "randn(), 0"]

factories:
  - name: full(int[] size, Scalar fill_value, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of one value.
    forward: kernels.factories.full(size, fill_value, dtypes.number_dtype(fill_value) if dtype is None else dtype)
    output_differentiability: [false]
    axes: -> size=...
    where: filled = dtypes.number_dtype(fill_value) if dtype is None else dtype
    dtype: filled
    fresh: true
    samples: ["[2, 3], 1.5", "[], 2, dtype=np.float64"]

  - name: zeros(int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of zeros.
    composite: full(size, 0.0, dtype=dtype)
    output_differentiability: [false]
    samples: ["[2, 3]"]

  - name: ones(int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of ones.
    composite: full(size, 1.0, dtype=dtype)
    output_differentiability: [false]
    samples: ["[2, 3]"]

  # Zeros, so that no result can depend on what a pooled buffer held before.
  - name: empty(int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor to be filled in.
    composite: full(size, 0.0, dtype=dtype)
    output_differentiability: [false]
    samples: ["[2, 3]"]

  - name: scalar_tensor(Scalar s, *, ScalarType? dtype=None) -> Tensor
    doc: A 0-d tensor, by default of the default dtype.
    composite: full((), s, dtype=dtypes.default_dtype() if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["1.5"]

  - name: full_like(Tensor self, Scalar fill_value, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of one value, with the shape and dtype of `self`.
    composite: full(self.shape, fill_value, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like
    samples: ["rand(2), 1.5"]

  - name: new_full(Tensor self, int[] size, Scalar fill_value, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of one value, with the dtype of `self`.
    composite: full(size, fill_value, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["rand(2), [3], 1.5"]

  - name: zeros_like(Tensor self, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of zeros, with the shape and dtype of `self`.
    composite: full(self.shape, 0, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like

  - name: new_zeros(Tensor self, int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of zeros, with the dtype of `self`.
    composite: full(size, 0, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["rand(2), [3]"]

  - name: ones_like(Tensor self, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of ones, with the shape and dtype of `self`.
    composite: full(self.shape, 1, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like

  - name: new_ones(Tensor self, int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor of ones, with the dtype of `self`.
    composite: full(size, 1, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["rand(2), [3]"]

  - name: empty_like(Tensor self, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor to be filled in, with the shape and dtype of `self`.
    composite: full(self.shape, 0, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like

  - name: new_empty(Tensor self, int[] size, *, ScalarType? dtype=None) -> Tensor
    doc: A tensor to be filled in, with the dtype of `self`.
    composite: full(size, 0, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["rand(2), [3]"]

  - name: arange.end(Scalar end, *, ScalarType? dtype=None) -> Tensor
    doc: The numbers from `start`, or 0, up to but not including `end`.
    composite: arange(0, end, 1, dtype=dtype)
    output_differentiability: [false]
    samples: ["3"]

  - name: arange.start(Scalar start, Scalar end, Scalar step=1, *, ScalarType? dtype=None) -> Tensor
    doc: The numbers from `start` up to but not including `end`.
    forward: kernels.factories.arange(start, end, step, dtypes.result_type((0, start, end, step)) if dtype is None else dtype)
    output_differentiability: [false]
    axes: -> (n)
    where: |
      n = kernels.factories.range_length(start, end, step, dtype)
      common = dtypes.result_type((0, start, end, step)) if dtype is None else dtype
    dtype: common
    samples: ["1, 8, 2", "0.5, 2.0, 0.4"]

  - name: linspace(Scalar start, Scalar end, int steps, *, ScalarType? dtype=None) -> Tensor
    doc: Evenly spaced numbers from `start` to `end`, both included.
    forward: kernels.factories.linspace(start, end, steps, dtypes.result_type((0.0, start, end)) if dtype is None else dtype)
    output_differentiability: [false]
    axes: -> (steps)
    where: common = dtypes.result_type((0.0, start, end)) if dtype is None else dtype
    dtype: common
    samples: ["0, 1, 5"]

  - name: logspace(Scalar start, Scalar end, int steps, float base=10.0, *, ScalarType? dtype=None) -> Tensor
    doc: Powers of `base`, with evenly spaced exponents from `start` to `end`.
    forward: kernels.factories.linspace(start, end, steps, dtypes.result_type((0.0, start, end)) if dtype is None else dtype, base)
    output_differentiability: [false]
    axes: -> (steps)
    where: common = dtypes.result_type((0.0, start, end)) if dtype is None else dtype
    dtype: common
    samples: ["0, 1, 5"]

  - name: eye(int n, int? m=None, *, ScalarType? dtype=None) -> Tensor
    doc: A matrix with ones on its diagonal and zeros elsewhere.
    forward: np.eye(n, m, dtype=dtypes.default_dtype() if dtype is None else dtype)
    output_differentiability: [false]
    axes: -> (n m)
    where: |
      m = n if m is None else m
      default = dtypes.default_dtype() if dtype is None else dtype
    dtype: default
    samples: ["2", "2, 3"]

  - name: tril_indices(int row, int col, int offset=0, *, ScalarType? dtype=None) -> Tensor
    doc: The row and column of each element of a matrix's lower triangle, as two rows.
    forward: kernels.factories.triangle_indices(row, col, offset, False, np.int64 if dtype is None else dtype)
    output_differentiability: [false]
    axes:
      - -> (2 count) if count
      - -> (2 ?)
    where: |
      is_fixed = all(type(size) is int for size in (row, col, offset))
      count = sum(min(max(i + offset + 1, 0), col) for i in range(row)) if is_fixed else None
    dtype: int64
    samples: ["3, 4", "4, 3, -2", "2, 3, 2"]

  - name: triu_indices(int row, int col, int offset=0, *, ScalarType? dtype=None) -> Tensor
    doc: The row and column of each element of a matrix's upper triangle, as two rows.
    forward: kernels.factories.triangle_indices(row, col, offset, True, np.int64 if dtype is None else dtype)
    output_differentiability: [false]
    axes:
      - -> (2 count) if count
      - -> (2 ?)
    where: |
      is_fixed = all(type(size) is int for size in (row, col, offset))
      count = sum(col - min(max(i + offset, 0), col) for i in range(row)) if is_fixed else None
    dtype: int64
    samples: ["3, 4", "4, 3, -2", "2, 3, 2"]

fourier:
  # The adjoint of a transform is the one in the other direction, at the same scale.
  - name: _fft(Tensor self, int[] dim, str? norm, bool backwards) -> Tensor
    forward: kernels.fourier.transform(self, dim, norm, backwards)
    self: _fft(grad, dim, kernels.fourier.opposite(norm), not backwards)
    kind: linear
    axes:
      - ... (*r@dim) if dim
      - ...
    dtype: complex
    complex: true
    samples: ["randn(2, 3), (0, 1), None, False", "randn(2, 3), (1,), 'ortho', True"]

  # Half a spectrum stands for the whole, so `_irfft` counts most frequencies twice.
  - name: _rfft(Tensor self, int[] dim, str? norm) -> Tensor
    forward: kernels.fourier.to_half(self, dim, norm)
    self: |
      n = self.shape[dim[-1]]
      return _irfft(_scale_paired(grad, dim[-1], n, 0.5), dim, kernels.fourier.opposite(norm), n)
    kind: linear
    axes: ... (*_@dim) -> ... (*half@dim)
    where: half = [*(self.shape[at] for at in dim[:-1]), self.shape[dim[-1]] // 2 + 1]
    dtype: complex
    complex: true
    samples: ["randn(2, 4, real=True), (0, 1), None", "randn(3, 2, real=True), (0,), 'forward'"]

  - name: _irfft(Tensor self, int[] dim, str? norm, int n) -> Tensor
    forward: kernels.fourier.from_half(self, dim, norm, n)
    self: _scale_paired(_rfft(grad, dim, kernels.fourier.opposite(norm)), dim[-1], n, 2.0)
    kind: linear
    axes: ... (*_@dim) -> ... (*whole@dim)
    where: whole = [*(self.shape[at] for at in dim[:-1]), n]
    dtype: real
    complex: true
    samples: ["randn(2, 3), (0, 1), None, 4", "randn(3, 2), (0,), 'ortho', 5"]

  - name: _scale_paired(Tensor self, int dim, int n, float factor) -> Tensor
    forward: kernels.fourier.scale_paired(self, dim, n, factor)
    self: _scale_paired(grad, dim, n, factor)
    kind: linear
    axes: ... (n@dim)
    complex: true
    samples: ["randn(3), 0, 4, 2.0"]

  # Cut short, or padded with zeros.
  - name: _resized(Tensor self, int[] dim, int[] lengths) -> Tensor
    composite: |
      signal = self
      for axis, length in zip(dim, lengths):
          shape = list(signal.shape)
          if length < shape[axis]:
              signal = narrow(signal, axis, 0, length)
          elif length > shape[axis]:
              shape[axis] = length - shape[axis]
              signal = cat([signal, zeros(shape, dtype=signal.dtype)], axis)
      return signal
    complex: true
    samples: ["randn(2, 3), (0, 1), (3, 2)"]

  - name: fft_fftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The discrete Fourier transform, over several dimensions.
    composite: |
      axes, lengths = kernels.fourier.extent(self.shape, s, dim)
      return _fft(_resized(self, axes, lengths), axes, norm, False)
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3), (3, 2)"]

  - name: fft_fft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The discrete Fourier transform, over two dimensions.
    composite: fft_fftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: fft_fft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The discrete Fourier transform, along one dimension.
    composite: fft_fftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 5"]

  - name: fft_ifftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The inverse discrete Fourier transform, over several dimensions.
    composite: |
      axes, lengths = kernels.fourier.extent(self.shape, s, dim)
      return _fft(_resized(self, axes, lengths), axes, norm, True)
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3), (3, 2)"]

  - name: fft_ifft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The inverse discrete Fourier transform, over two dimensions.
    composite: fft_ifftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: fft_ifft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The inverse discrete Fourier transform, along one dimension.
    composite: fft_ifftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 5"]

  - name: fft_rfftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The non-negative frequencies of the transform of a real signal, over several dimensions.
    composite: |
      axes, lengths = kernels.fourier.extent(self.shape, s, dim)
      if not axes:
          raise ValueError("expected at least one dimension to transform")
      return _rfft(_resized(self, axes, lengths), axes, norm)
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True), (3, 2)"]

  - name: fft_rfft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The non-negative frequencies of the transform of a real signal, over two dimensions.
    composite: fft_rfftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True)"]

  - name: fft_rfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The non-negative frequencies of the transform of a real signal, along one dimension.
    composite: fft_rfftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True), 5"]

  - name: fft_irfftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The real signal that has these non-negative frequencies, over several dimensions.
    composite: |
      axes, lengths = kernels.fourier.extent(self.shape, s, dim, True)
      if not axes:
          raise ValueError("expected at least one dimension to transform")
      half = _resized(self, axes, lengths[:-1] + (lengths[-1] // 2 + 1,))
      return _irfft(half, axes, norm, lengths[-1])
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3), (3, 2)"]

  - name: fft_irfft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The real signal that has these non-negative frequencies, over two dimensions.
    composite: fft_irfftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: fft_irfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The real signal that has these non-negative frequencies, along one dimension.
    composite: fft_irfftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 5"]

  - name: fft_hfftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The real transform of a Hermitian signal, given its first half, over several dimensions.
    composite: fft_irfftn(self.conj(), s, dim, kernels.fourier.opposite(norm))
    complex: true
    variants: [out]
    samples: ["randn(2, 3), (3, 2)"]

  - name: fft_hfft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The real transform of a Hermitian signal, given its first half, over two dimensions.
    composite: fft_hfftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: fft_hfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The real transform of a Hermitian signal, given its first half, along one dimension.
    composite: fft_hfftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 5"]

  - name: fft_ihfftn(Tensor self, int[]? s=None, int[]? dim=None, str? norm=None) -> Tensor
    doc: The first half of the Hermitian signal that has this real transform, over several dimensions.
    composite: fft_rfftn(self, s, dim, kernels.fourier.opposite(norm)).conj()
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True), (3, 2)"]

  - name: fft_ihfft2(Tensor self, int[]? s=None, int[]? dim=(-2, -1), str? norm=None) -> Tensor
    doc: The first half of the Hermitian signal that has this real transform, over two dimensions.
    composite: fft_ihfftn(self, s, dim, norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True)"]

  - name: fft_ihfft(Tensor self, int? n=None, int dim=-1, str? norm=None) -> Tensor
    doc: The first half of the Hermitian signal that has this real transform, along one dimension.
    composite: fft_ihfftn(self, None if n is None else (n,), (dim,), norm)
    complex: true
    variants: [out]
    samples: ["randn(2, 3, real=True), 5"]

  - name: fft_fftshift(Tensor self, int[]? dim=None) -> Tensor
    doc: Moves the zero frequency to the centre.
    composite: |
      axes = tuple(range(self.dim())) if dim is None else dim
      return roll(self, [self.size(axis) // 2 for axis in axes], axes) if axes else clone(self)
    complex: true

  - name: fft_ifftshift(Tensor self, int[]? dim=None) -> Tensor
    doc: Undoes `fftshift`.
    composite: |
      axes = tuple(range(self.dim())) if dim is None else dim
      return roll(self, [-(self.size(axis) // 2) for axis in axes], axes) if axes else clone(self)
    complex: true

  - name: _frequencies(int n, float d, ScalarType dtype, bool half) -> Tensor
    forward: kernels.fourier.frequencies(n, d, dtype, half)
    output_differentiability: [false]
    axes: -> (count)
    where: count = n // 2 + 1 if half else n
    samples: ["5, 1.0, np.float64, True"]

indexing:
  - name: index(Tensor self, Tensor?[] indices) -> Tensor
    doc: The elements that integer tensors and masks pick. None stands for a whole axis.
    forward: kernels.indexing.index(self, indices)
    self: _index_backward(grad, self.shape, indices)
    indices: non_differentiable
    kind: [linear, copy]
    axes: ..., (*_) -> ...[indices]
    fresh: true
    complex: true
    samples: ["randn(3, 4), [tensor([2, 0, 2, -1])]", "randn(2, 3, 2), [None, mask(3, 2)]"]

  - name: _index_backward(Tensor self, int[] shape, Tensor?[] indices) -> Tensor
    forward: kernels.indexing.index_backward(self, shape, indices)
    patch: kernels.patches.Patch(kernels.indexing.add_indexed, self, indices)
    self: index(grad, indices)
    indices: non_differentiable
    kind: linear
    axes: ...[indices], (*_) -> shape=...
    fresh: true
    complex: true
    samples: ["randn(3, 2), (4, 2), [tensor([1, 3, 1])]"]

  - name: index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor
    doc: A copy with `values` written at the indices, where the last duplicate stays, or added there.
    forward: kernels.indexing.index_put(self, indices, values, accumulate)
    self: grad if accumulate else index_put(grad, indices, zeros((), dtype=grad.dtype), False)
    indices: non_differentiable
    values: _written(grad, indices, accumulate)
    kind: linear
    layout: first
    axes: ..., (*_), ...[indices] -> ...
    dtype: self
    fresh: true
    complex: true
    variants: [method]
    samples:
      - randn(4, 2), [tensor([1, 3, 1])], randn(3, 2)
      - randn(2, 4), [None, tensor([1, 3, 1])], randn(3), True

  # What a write took from each value: nothing from one that a later duplicate overwrote.
  - name: _written(Tensor self, Tensor?[] indices, bool accumulate) -> Tensor
    forward: kernels.indexing.written(self, indices, accumulate)
    self: index_put(zeros(self.shape, dtype=grad.dtype), indices, grad, accumulate)
    indices: non_differentiable
    kind: linear
    axes: ..., (*_) -> ...[indices]
    complex: true
    samples: ["randn(4, 2), [tensor([1, 3, 1])], False", "randn(4), [tensor([1, 3, 1])], True"]

  # Checked copies of indices, with which composites call the four operators above.
  - name: _positions(Tensor self, int size, bool wrap) -> Tensor
    forward: kernels.gathering.positions(self, size, wrap)
    output_differentiability: [false]
    axes: ...
    dtype: int64
    samples: ["tensor([2, 0, 1]), 3, False"]

  - name: _offsets_along(Tensor self, int[] shape, int dim) -> Tensor
    forward: kernels.gathering.offsets_along(self, shape, dim)
    output_differentiability: [false]
    axes: (*s)
    dtype: int64
    samples: ["tensor([2, 0, 1]), [3], 0"]

  - name: _mask_positions(Tensor self, int available) -> Tensor
    forward: kernels.gathering.mask_positions(self, available)
    output_differentiability: [false]
    axes: (*_) -> (?)
    dtype: int64
    samples: ["mask(2, 3), 6"]

  - name: _pick(Tensor self, int axis, Tensor positions) -> Tensor
    composite: index(self, [None] * axis + [positions])
    samples: ["randn(2, 3), 1, tensor([2, 2, 0])"]

  - name: index_select(Tensor self, int dim, Tensor index) -> Tensor
    doc: The slices at these positions of an axis.
    forward: kernels.gathering.index_select(self, dim, index)
    self: _index_select_backward(grad, self.shape, dim, index)
    index: non_differentiable
    kind: linear
    axes: ... (_@dim), (*_) -> ... (n@dim)
    where: n = math.prod(index.shape)
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3), 1, tensor([2, 2, 0])", "randn(), 0, tensor([0])"]

  - name: _index_select_backward(Tensor self, int[] shape, int dim, Tensor index) -> Tensor
    forward: kernels.gathering.summed(kernels.gathering.add_selected, self, shape, dim, index)
    patch: kernels.patches.Patch(kernels.gathering.add_selected, self, dim, index)
    self: index_select(grad, dim, index)
    index: non_differentiable
    kind: linear
    axes: ... (_@dim), (*_) -> shape=... (_@dim)
    complex: true
    samples: ["randn(2, 3), (2, 4), 1, tensor([2, 2, 0])"]

  - name: take(Tensor self, Tensor index) -> Tensor
    doc: The elements at these positions of the flattened tensor.
    composite: _pick(reshape(self, (-1,)), 0, _positions(index, self.numel(), True))
    variants: [method, out]
    samples: ["randn(2, 3), tensor([[5, -1], [0, 2]])"]

  - name: gather(Tensor self, int dim, Tensor index) -> Tensor
    doc: For each element of `index`, the one in its place but at that position of `dim`.
    forward: kernels.gathering.gather(self, dim, index)
    self: _gather_backward(grad, self.shape, dim, index)
    index: non_differentiable
    kind: linear
    axes:
      - ...? (_@dim) -> index=...? (_@dim)
      - (*_) -> index=(*_)
    complex: true
    variants: [method, out]
    samples: ["randn(3, 3), 1, tensor([[2, 2], [0, 1]])", "randn(3, 2), 0, tensor([[2], [2]]).expand(2, 2)"]

  - name: _gather_backward(Tensor self, int[] shape, int dim, Tensor index) -> Tensor
    forward: kernels.gathering.summed(kernels.gathering.add_gathered, self, shape, dim, index)
    patch: kernels.patches.Patch(kernels.gathering.add_gathered, self, dim, index)
    self: gather(grad, dim, index)
    index: non_differentiable
    kind: linear
    axes:
      - ...? (_@dim) -> shape=...? (_@dim)
      - (*_) -> shape=(*_)
    complex: true
    samples:
      - randn(2, 2), (3, 3), 1, tensor([[2, 2], [0, 1]])
      - randn(3, 2), (3, 3), 1, tensor([[2, 2], [0, 1], [1, 0]])

  - name: take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor
    doc: As `gather`, with the other axes broadcast. Without `dim`, from the flattened tensor.
    composite: |
      if dim is None:
          return take(self, reshape(indices, (-1,)))
      shape, wanted = kernels.gathering.broadcast_except(self.shape, indices.shape, dim)
      positions = _positions(indices, self.size(dim) if self.ndim else 1, True)
      return gather(expand(self, shape), dim, expand(positions, wanted))
    variants: [method, out]
    samples: ["randn(2, 3), tensor([[2, 0]]), 1", "randn(2, 3), tensor([[4, 0]])"]

  - name: masked_select(Tensor self, Tensor mask) -> Tensor
    doc: The elements where `mask` is true, as a vector. The two broadcast.
    composite: |
      kernels.gathering.require_mask(mask.dtype)
      shape = kernels.shapes.broadcast([self.shape, mask.shape])
      return index(expand(self, shape), [expand(mask, shape)])
    variants: [method, out]
    samples: ["randn(2, 3), tensor([True, False, True])"]

logical:
  - name: logical_and(Tensor self, Tensor other) -> Tensor
    doc: Whether both elements are nonzero.
    forward: np.logical_and(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: none
    variants: [method, inplace, out]

  - name: logical_or(Tensor self, Tensor other) -> Tensor
    doc: Whether either element is nonzero.
    forward: np.logical_or(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: none
    variants: [method, inplace, out]

  - name: logical_xor(Tensor self, Tensor other) -> Tensor
    doc: Whether exactly one element is nonzero.
    forward: np.logical_xor(self, other)
    output_differentiability: [false]
    kind: pointwise
    promote: none
    variants: [method, inplace, out]

  - name: logical_not(Tensor self) -> Tensor
    doc: Whether each element is zero.
    forward: np.logical_not(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]

  - name: bitwise_and(Tensor self, Tensor other) -> Tensor
    doc: "`self & other`, for integers and bools."
    forward: np.bitwise_and(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: bitwise_or(Tensor self, Tensor other) -> Tensor
    doc: "`self | other`, for integers and bools."
    forward: np.bitwise_or(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: bitwise_xor(Tensor self, Tensor other) -> Tensor
    doc: "`self ^ other`, for integers and bools."
    forward: np.bitwise_xor(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: bitwise_not(Tensor self) -> Tensor
    doc: "`~self`, for integers and bools."
    forward: np.invert(self)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3)"]

  - name: bitwise_left_shift(Tensor self, Tensor other) -> Tensor
    doc: "`self << other`, for integers."
    forward: np.left_shift(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: bitwise_right_shift(Tensor self, Tensor other) -> Tensor
    doc: "`self >> other`, for integers. The sign is kept."
    forward: np.right_shift(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: gcd(Tensor self, Tensor other) -> Tensor
    doc: The greatest common divisor of integers.
    forward: np.gcd(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

  - name: lcm(Tensor self, Tensor other) -> Tensor
    doc: The least common multiple of integers.
    forward: np.lcm(self, other)
    output_differentiability: [false]
    kind: pointwise
    variants: [method, inplace, out]
    samples: ["randint(8, 2, 3), randint(8, 3)"]

matrix_functions:
  - name: linalg_det(Tensor self) -> Tensor
    doc: The determinant. Its derivatives of every order are right for singular matrices too.
    forward: kernels.determinants.determinant(self)
    self: grad[..., None, None] * _cofactor_matrix(self.conj())
    result: (_cofactor_matrix(self) * self_t).sum((-2, -1))
    axes: ... (n n) -> ...
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3)", "tensor([[2.0, 6.0], [1.0, 3.0]]) + 0 * randn(2, 2)"]

  - name: _cofactor_matrix(Tensor self) -> Tensor
    forward: kernels.determinants.cofactors(self)
    self: _cofactors_along(self.conj(), [grad])
    result: _cofactors_along(self, [self_t])
    axes: ... (n n)
    complex: true
    samples: ["randn(3, 3)", "matmul(randn(5, 3), randn(3, 5))"]

  # Paired with `grad`, this is a higher derivative of the determinant, which is symmetric in all
  # of its directions.
  - name: _cofactors_along(Tensor self, Tensor[] directions) -> Tensor
    forward: kernels.determinants.cofactors(self, directions)
    self: _cofactors_along(self.conj(), [x.conj() for x in directions] + [grad])
    directions: |
      count = len(directions)
      return [
          _cofactors_along(self.conj(), [grad if j == i else directions[j].conj() for j in range(count)])
          for i in range(count)
      ]
    axes: ... (n n)
    complex: true
    samples: ["randn(4, 4), [randn(4, 4)]", "randn(4, 4), [randn(4, 4), randn(4, 4)]"]

  # d log det = tr(A⁻¹ dA). Its real part moves the magnitude, and its imaginary part turns the sign.
  - name: linalg_slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)
    doc: The sign or phase of the determinant, and the logarithm of its magnitude.
    forward: kernels.determinants.signed_logarithm(self)
    self: |
      weight = grads[1]
      if self.is_complex():
          weight = weight + 1j * (grads[0] * sign.conj()).imag
      return weight[..., None, None] * _inverse_or_nan(self).mH
    result: |
      change = (_inverse_or_nan(self).mT * self_t).sum((-2, -1))
      return 1j * change.imag * sign if self.is_complex() else zeros_like(sign), change.real
    axes: ... (n n) -> ...
    dtype: [same, real]
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3) + 4 * eye(3)"]

  - name: logdet(Tensor self) -> Tensor
    doc: The logarithm of the determinant, which is NaN where a real one is negative.
    composite: |
      phase, magnitude = linalg_slogdet(self)
      if self.is_complex():
          return magnitude + 1j * angle(phase)
      return magnitude + zeros_like(magnitude).masked_fill(phase < 0, math.nan)
    complex: true
    variants: [method]
    samples: ["randn(3, 3) + 5 * eye(3)"]

  # The corner of exp([[A, E], [0, A]]) is the derivative along E. It is linear in E, which is
  # scaled down so that its size cannot cost accuracy.
  - name: linalg_matrix_exp(Tensor self) -> Tensor
    doc: The matrix exponential.
    forward: kernels.matrices.exponential(self)
    self: _exponential_along(self.mH, grad)
    result: _exponential_along(self, self_t)
    axes: ... (n n)
    complex: true
    samples: ["randn(2, 3, 3)"]

  - name: _exponential_along(Tensor self, Tensor direction) -> Tensor
    composite: |
      n, scale = self.shape[-1], _magnitude(direction)
      return linalg_matrix_exp(_doubled(self, direction / scale))[..., :n, n:] * scale
    complex: true
    samples: ["randn(2, 2), randn(2, 2)"]

  - name: _doubled(Tensor self, Tensor corner) -> Tensor
    composite: cat([cat([self, corner], -1), cat([zeros_like(self), self], -1)], -2)
    complex: true
    samples: ["randn(2, 2), randn(2, 2)"]

  - name: linalg_matrix_log(Tensor self) -> Tensor
    doc: The principal logarithm of each matrix. Its derivatives hold at repeated eigenvalues.
    composite: _matrix_function(self, None)
    complex: true
    samples: ["0.3 * randn(2, 2) + 2 * eye(2)"]

  - name: linalg_matrix_sqrt(Tensor self) -> Tensor
    doc: The principal square root of each matrix. Its derivatives hold at repeated eigenvalues.
    composite: _matrix_function(self, 0.5)
    complex: true
    samples: ["0.3 * randn(2, 2) + 2 * eye(2)"]

  # A principal power, or without one the logarithm. It is differentiated as the exponential is.
  - name: _matrix_function(Tensor self, float? power) -> Tensor
    forward: kernels.matrices.principal(self, power)
    self: _function_along(self, grad.mH, power).mH
    result: _function_along(self, self_t, power)
    axes: ... (n n)
    complex: true
    samples: ["0.3 * randn(2, 2) + 2 * eye(2), -0.3"]

  - name: _function_along(Tensor self, Tensor direction, float? power) -> Tensor
    composite: |
      n, scale = self.shape[-1], _magnitude(direction) / _magnitude(self)
      return _matrix_function(_doubled(self, direction / scale), power)[..., :n, n:] * scale
    complex: true
    samples: ["0.3 * randn(2, 2) + 2 * eye(2), randn(2, 2), 0.5"]

  # For each matrix, a power of two that is about as large as its elements.
  - name: _magnitude(Tensor self) -> Tensor
    forward: |
      size = kernels.matrices.largest(self)[..., None, None]
      return np.ldexp(np.ones_like(size), np.frexp(size)[1] - 1)
    output_differentiability: [false]
    axes: ... (m n) -> ... (1 1)
    dtype: real

  - name: linalg_matrix_power(Tensor self, int n) -> Tensor
    doc: The `n`-th power of each matrix, by repeated squaring. A negative one inverts it first.
    composite: |
      if self.dim() < 2 or self.shape[-1] != self.shape[-2]:
          raise ValueError("expected square matrices")
      if n == 0:
          cleared = self.masked_fill(full((), True, dtype=np.bool_), 0)
          return cleared + eye(self.shape[-1], dtype=self.dtype)
      if n == 1:
          return clone(self)
      base = linalg_inv(self) if n < 0 else self
      power = base
      for digit in f"{abs(n):b}"[1:]:
          power = matmul(power, power)
          if digit == "1":
              power = matmul(power, base)
      return power
    complex: true
    variants: [out]
    samples: ["randn(2, 2), 5", "randn(2, 2) + 4 * eye(2), -2", "randn(2, 2), 0"]

  - name: linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=(-2, -1), bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The greatest, or for a negative `ord` the least, column sum (1), singular value (2) or row sum (inf).
    composite: |
      if abs(ord) not in (1, 2, math.inf):
          raise ValueError("ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf")
      stack = _as_matrices(self, dim, dtype)
      if abs(ord) == 2:
          sizes = linalg_svdvals(stack)
      else:
          sizes = stack.abs().sum(-2 if abs(ord) == 1 else -1)
      if ord < 0:
          norms = amin(sizes, -1)
      else:
          norms = amax(sizes, -1) if sizes.shape[-1] > 0 else sizes.sum(-1)
      return norms.reshape(kernels.axes.kept_shape(self.shape, dim)) if keepdim else norms
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 1", "randn(2, 3), -2", "randn(2, 2, 3), np.inf, (2, 0), True"]

  - name: linalg_matrix_norm.named(Tensor self, str ord="fro", int[] dim=(-2, -1), bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The Frobenius norm ("fro"), or the sum of the singular values ("nuc").
    composite: |
      if ord not in ("fro", "nuc"):
          raise ValueError("ord must be 'fro', 'nuc', or plus or minus 1, 2 or inf")
      stack = _as_matrices(self, dim, dtype)
      if ord == "fro":
          norms = linalg_vector_norm(stack, 2, (-2, -1))
      else:
          norms = linalg_svdvals(stack).sum(-1)
      return norms.reshape(kernels.axes.kept_shape(self.shape, dim)) if keepdim else norms
    complex: true
    variants: [out]
    samples: ["randn(2, 3)", "randn(2, 3), 'nuc'"]

  - name: _as_matrices(Tensor self, int[] dim, ScalarType? dtype) -> Tensor
    composite: |
      if self.dim() < 2 or len(dim) != 2:
          raise ValueError("a matrix norm needs exactly two dimensions")
      if self.dtype.kind not in "fc":
          raise TypeError("expected a floating-point or complex tensor")
      if dtype is None:
          return movedim(self, dim, (-2, -1))
      if dtype.kind != self.dtype.kind or dtype.itemsize < self.dtype.itemsize:
          raise TypeError("dtype must be of the tensor's own kind, and at least as precise")
      return movedim(_cast(self, dtype), dim, (-2, -1))
    complex: true
    samples: ["randn(2, 3), (1, 0), None"]

  - name: linalg_norm(Tensor self, Scalar? ord=None, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: A vector norm over one dimension, or a matrix norm over two. By default, the 2-norm of all.
    composite: |
      count = self.dim() if dim is None else len(dim)
      if count not in (1, 2) and (dim is not None or ord is not None):
          raise ValueError("expected one dimension for a vector norm, or two for a matrix norm")
      if ord is None or count == 1:
          return linalg_vector_norm(self, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
      return linalg_matrix_norm(self, ord, (0, 1) if dim is None else dim, keepdim, dtype=dtype)
    complex: true
    variants: [out]
    samples: ["randn(2, 3)", "randn(2, 3), 2", "randn(2, 3), 3, 1"]

  - name: linalg_norm.named(Tensor self, str ord, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The matrix norm "fro" or "nuc".
    composite: |
      axes = tuple(range(self.dim())) if dim is None else dim
      return linalg_matrix_norm(self, ord, axes, keepdim, dtype=dtype)
    complex: true
    variants: [out]
    samples: ["randn(2, 3), 'nuc'"]

  - name: linalg_cond(Tensor self, Scalar? p=None) -> Tensor
    doc: The condition number in the matrix norm `p`, by default 2. It is inf for a singular matrix.
    composite: |
      if p is not None and abs(p) != 2:
          return _condition(linalg_matrix_norm(self, p), linalg_matrix_norm(linalg_inv_ex(self)[0], p))
      values = linalg_svdvals(self)
      if values.shape[-1] == 0:
          return values.sum(-1)
      if p == -2:
          return values[..., -1] / values[..., 0]
      return _condition(values[..., 0], 1 / values[..., -1])
    complex: true
    variants: [out]
    samples: ["randn(3, 2)", "randn(2, 2) + 4 * eye(2), 1", "randn(2, 2), -2"]

  - name: linalg_cond.named(Tensor self, str p) -> Tensor
    doc: The condition number in the matrix norm "fro" or "nuc".
    composite: |
      if p != "nuc":
          return _condition(linalg_matrix_norm(self, p), linalg_matrix_norm(linalg_inv_ex(self)[0], p))
      kernels.matrices.check(self.shape, self.dtype)
      values = linalg_svdvals(self)
      return _condition(values.sum(-1), (1 / values).sum(-1))
    complex: true
    variants: [out]
    samples: ["randn(2, 2) + 4 * eye(2), 'fro'", "randn(2, 2) + 4 * eye(2), 'nuc'"]

  - name: _condition(Tensor self, Tensor other) -> Tensor
    composite: |
      product = self * other
      return product.masked_fill((product != product) & (self == self), math.inf)

  - name: linalg_diagonal(Tensor self, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor
    doc: A view of the diagonal of each matrix.
    composite: diagonal(self, offset, dim1, dim2)
    complex: true

  - name: linalg_vander(Tensor self, *, int? N=None) -> Tensor
    doc: The Vandermonde matrix of each vector, with `N` columns of increasing powers.
    composite: |
      column = (self if self.dim() > 0 else self[None])[..., None]
      count = column.shape[-2] if N is None else N
      if count < 1:
          raise ValueError("N must be positive")
      factors = [ones_like(column), column.expand(tuple(column.shape[:-1]) + (count - 1,))]
      return cumprod(cat(factors, -1), -1)
    complex: true

  - name: det(Tensor self) -> Tensor
    doc: Another name for `linalg.det`.
    composite: linalg_det(self)
    complex: true
    variants: [method]
    samples: ["randn(2, 2)"]

  - name: slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)
    doc: Another name for `linalg.slogdet`.
    composite: linalg_slogdet(self)
    complex: true
    variants: [method, out]
    samples: ["randn(2, 2) + 4 * eye(2)"]

  - name: matrix_exp(Tensor self) -> Tensor
    doc: Another name for `linalg.matrix_exp`.
    composite: linalg_matrix_exp(self)
    complex: true
    variants: [method]
    samples: ["randn(2, 2)"]

  - name: matrix_power(Tensor self, int n) -> Tensor
    doc: Another name for `linalg.matrix_power`.
    composite: linalg_matrix_power(self, n)
    complex: true
    variants: [method, out]
    samples: ["randn(2, 2), 3"]

moments:
  - name: var(Tensor self, int[]? dim=None, bool? unbiased=None, bool keepdim=False, *, Scalar? correction=None) -> Tensor
    doc: The variance over `dim`. It divides by the count less `correction`, which is 1 by default.
    composite: _variance(self, dim, keepdim, kernels.norms.weight(self.shape, dim, unbiased, correction))
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 1, False, True", "randn(2, 2, 2), (0, 2), correction=1.5"]

  - name: var.unbiased(Tensor self, bool unbiased) -> Tensor
    doc: The same of everything, with a correction of 1 if `unbiased` and otherwise 0.
    composite: var(self, None, unbiased)
    variants: [method, out]
    samples: ["randn(2, 3), False"]

  - name: std(Tensor self, int[]? dim=None, bool? unbiased=None, bool keepdim=False, *, Scalar? correction=None) -> Tensor
    doc: The square root of `var`, with no needless overflow. Its slope is 0 where all values agree.
    composite: |
      weight = kernels.norms.weight(self.shape, dim, unbiased, correction)
      return _length(_centered(self, dim), dim, keepdim) * weight**0.5
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 1, False, True", "randn(2, 2, 2), (0, 2), correction=1.5"]

  - name: std.unbiased(Tensor self, bool unbiased) -> Tensor
    doc: The same of everything, with a correction of 1 if `unbiased` and otherwise 0.
    composite: std(self, None, unbiased)
    variants: [method, out]
    samples: ["randn(2, 3), False"]

  - name: var_mean(Tensor self, int[]? dim=None, bool? unbiased=None, bool keepdim=False, *, Scalar? correction=None) -> (Tensor, Tensor)
    doc: "`var` and `mean`."
    composite: var(self, dim, unbiased, keepdim, correction=correction), mean(self, dim, keepdim)
    kind: reduction
    samples: ["randn(2, 3)", "randn(2, 3), 1, False, True", "randn(2, 2, 2), (0, 2), correction=1.5"]

  - name: var_mean.unbiased(Tensor self, bool unbiased) -> (Tensor, Tensor)
    doc: The same of everything, with a correction of 1 if `unbiased` and otherwise 0.
    composite: var_mean(self, None, unbiased)
    samples: ["randn(2, 3), False"]

  - name: std_mean(Tensor self, int[]? dim=None, bool? unbiased=None, bool keepdim=False, *, Scalar? correction=None) -> (Tensor, Tensor)
    doc: "`std` and `mean`."
    composite: std(self, dim, unbiased, keepdim, correction=correction), mean(self, dim, keepdim)
    kind: reduction
    samples: ["randn(2, 3)", "randn(2, 3), 1, False, True", "randn(2, 2, 2), (0, 2), correction=1.5"]

  - name: std_mean.unbiased(Tensor self, bool unbiased) -> (Tensor, Tensor)
    doc: The same of everything, with a correction of 1 if `unbiased` and otherwise 0.
    composite: std_mean(self, None, unbiased)
    samples: ["randn(2, 3), False"]

  - name: _variance(Tensor self, int[]? dim, bool keepdim, float weight) -> Tensor
    forward: kernels.norms.variance(self, dim, keepdim, weight)
    composite: |
      deviations = _centered(self, dim)
      if weight == math.inf:
          return sum((deviations * deviations.conj()).real, dim, keepdim) * weight
      # The weight goes in first, so that only a result that is out of range overflows.
      return sum((deviations * weight * deviations.conj()).real, dim, keepdim)
    self: _kept(grad * (2 * weight), self.shape, dim) * _centered(self, dim)
    result: sum((self_t * _centered(self, dim).conj()).real, dim, keepdim) * (2 * weight)
    kind: reduction
    dtype: real
    complex: true
    samples: ["randn(2, 3), 1, False, 0.5"]

  - name: _centered(Tensor self, int[]? dim) -> Tensor
    forward: kernels.norms.centered(self, dim)
    composite: |
      deviations = self - mean(self, dim, True)
      return deviations - mean(deviations, dim, True)
    self: grad - mean(grad, dim, True)
    kind: linear
    axes: ... (*r@dim)
    complex: true
    samples: ["randn(2, 3), 1"]

norms:
  - name: linalg_vector_norm(Tensor self, Scalar ord=2, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: "`sum(abs(self) ** ord, dim) ** (1 / ord)`, with no needless overflow. Its slope at 0 is 0."
    composite: |
      kernels.norms.check(self.dtype, ord, dtype)
      x = _as(self, dtype)
      if ord == 2:
          return _length(x, dim, keepdim)
      if ord == 1:
          return sum(abs(x), dim, keepdim)
      if ord == 0:
          return sum(where(x == 0, 0, abs(x) ** 0), dim, keepdim)
      if ord == math.inf:
          return amax(abs(x), dim, keepdim)
      if ord == -math.inf:
          return amin(abs(x), dim, keepdim)
      return _power_norm(abs(x), ord, dim, keepdim)
    kind: reduction
    variants: [out]
    samples:
      - "randn(2, 3)"
      - "randn(2, 3), 1, 0"
      - "randn(2, 3), 0"
      - "randn(2, 3), 3.5, 1, True"
      - "randn(2, 3), np.inf, 1"
      - "randn(2, 3), -np.inf"

  - name: _length(Tensor self, int[]? dim, bool keepdim=False) -> Tensor
    forward: kernels.norms.length(self, dim, keepdim)
    composite: |
      size = abs(self) if self.is_complex() else self
      _, length, factor = _in_safe_units(size, dim)
      return _as_reduced((length / factor).to(size.dtype), self.shape, dim, keepdim)
    self: _length_backward(_kept(grad, self.shape, dim), self, _kept(result, self.shape, dim), dim)
    result: sum((self_t * (self / _infinite_if_zero(_kept(result, self.shape, dim))).conj()).real, dim, keepdim)
    kind: [reduction, cone]
    dtype: real
    complex: true
    samples: ["randn(2, 3), None, False", "randn(2, 3), 1, True"]

  - name: _in_safe_units(Tensor self, int[]? dim) -> (Tensor, Tensor, Tensor)
    doc: Doubles whose squares stay in range, their length, and the power of two that scaled them.
    composite: |
      factor = ones((), dtype=np.float64)
      if self.dtype == np.float64:
          peak = amax(abs(self), dim, True)
          factor = masked_fill(ones_like(peak), peak > 2.0**480, 2.0**-600)
          factor = masked_fill(factor, peak < 2.0**-480, 2.0**600)
      scaled = self.to(np.float64) * factor
      return scaled, sqrt(sum(scaled * scaled, dim, True)), factor
    samples: ["randn(2, 3), 1"]
  - name: _length_backward(Tensor incoming, Tensor self, Tensor length, int[]? dim) -> Tensor
    forward: kernels.norms.length_backward(incoming, self, length, dim)
    composite: incoming * (self / _infinite_if_zero(length))
    factors: [incoming]
    axes: ... (*r@dim)
    dtype: self
    complex: true
    samples: ["randn(2, 1, real=True), randn(2, 3), rand(2, 1, real=True), 1"]

  # Of magnitudes. The slope is (self / result) ** (p - 1), whose base cannot leave the range. The 0
  # at a kink is a convention, so it is computed and not an exact one.
  - name: _power_norm(Tensor self, float p, int[]? dim, bool keepdim=False) -> Tensor
    forward: kernels.norms.power_norm(self, p, dim, keepdim)
    self: |
      norm = _kept(result, self.shape, dim)
      flat = (self == 0) | (norm == 0)
      ratio = where(flat, 1, self / _infinite_if_zero(norm))
      return _kept(grad, self.shape, dim) * where(flat, sign(self * norm), ratio ** (p - 1))
    kind: [reduction, cone]
    samples: ["rand(2, 3), 3.0, 1, False", "rand(2, 3), 0.5, None, True", "rand(3), -2.0, 0, False"]

  - name: norm(Tensor self, Scalar? p=2, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The vector norm of order `p` over `dim`, or of everything.
    composite: linalg_vector_norm(self, 2 if p is None else p, dim, keepdim, dtype=dtype)
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 3, 1, True"]

  - name: norm.named(Tensor self, str p, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The Frobenius norm for "fro", and the sum of the singular values for "nuc".
    composite: |
      if p == "nuc":
          return linalg_matrix_norm(self, p, (-2, -1) if dim is None else dim, keepdim, dtype=dtype)
      if p != "fro":
          raise ValueError("p must be a number, 'fro' or 'nuc', not " + repr(p))
      return linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype)
    variants: [method, out]
    samples: ["randn(2, 3), 'fro'", "randn(2, 3), 'nuc'"]

  - name: dist(Tensor self, Tensor other, Scalar p=2) -> Tensor
    doc: "`norm(self - other, p)`."
    composite: linalg_vector_norm(self - other, p)
    variants: [method]

ordering:
  - name: sort(Tensor self, int dim=-1, bool descending=False, *, bool? stable=None) -> (Tensor values, Tensor indices)
    doc: The values in order along `dim`, and where they were. It is always stable, and NaN is greatest.
    forward: kernels.ordering.sort(self, dim, descending)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    layout: first
    axes: ... (n@dim)
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(3, 2), 0, True", "randn()"]

  - name: argsort(Tensor self, int dim=-1, bool descending=False, *, bool stable=False) -> Tensor
    doc: The indices that sort along `dim`.
    forward: kernels.ordering.sort(self, dim, descending)[1]
    output_differentiability: [false]
    layout: first
    axes: ... (n@dim)
    dtype: int64
    variants: [method, out]

  - name: msort(Tensor self) -> Tensor
    doc: The values in order along the first dimension.
    composite: sort(self, 0)[0]
    variants: [method, out]

  - name: topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, Tensor indices)
    doc: The `k` greatest or least values along `dim`, always in order, and where they were.
    forward: kernels.ordering.topk(self, k, dim, largest)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    axes: ... (_@dim) -> ... (k@dim)
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 4), 2", "randn(3, 2), 1, 0, False"]

  - name: kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The `k`-th least value along `dim`, counting from 1, and where it was.
    forward: kernels.ordering.kthvalue(self, k, dim, keepdim)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    axes:
      - ... (r@dim) -> ... 1@dim if keepdim
      - ... (r@dim) -> ...
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 4), 2", "randn(3, 2), 1, 0, True"]

  - name: median(Tensor self) -> Tensor
    doc: The lower median of all elements. Those that equal it share its gradient.
    forward: kernels.ordering.median_of_all(self, False)
    self: _shared_among_equals(grad, self, result)
    axes: (*_) ->
    variants: [method]

  - name: median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The lower median along `dim`, and where it was.
    forward: kernels.ordering.median(self, dim, keepdim, False)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    axes:
      - ... (r@dim) -> ... 1@dim if keepdim
      - ... (r@dim) -> ...
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(2, 4), 1"]

  - name: nanmedian(Tensor self) -> Tensor
    doc: The lower median of all elements but NaN.
    forward: kernels.ordering.median_of_all(self, True)
    self: _shared_among_equals(grad, self, result)
    axes: (*_) ->
    variants: [method]

  - name: nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The lower median along `dim` of all elements but NaN, and where it was.
    forward: kernels.ordering.median(self, dim, keepdim, True)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    axes:
      - ... (r@dim) -> ... 1@dim if keepdim
      - ... (r@dim) -> ...
    dtype: [same, int64]
    variants: [method, out]
    samples: ["randn(3, 2), 0, True"]

  - name: mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)
    doc: The least of the most frequent values along `dim`, and the last place where it was.
    forward: kernels.ordering.mode(self, dim, keepdim)
    self: _put_back(grad, indices, self.shape, dim)
    result: _picked(self_t, indices, dim)
    output_differentiability: [true, false]
    axes:
      - ... (r@dim) -> ... 1@dim if keepdim
      - ... (r@dim) -> ...
    dtype: [same, int64]
    variants: [method, out]

  # `indices` may have lost `dim`, in these two.
  - name: _picked(Tensor self, Tensor indices, int dim) -> Tensor
    composite: |
      if indices.dim() < self.dim():
          return gather(self, dim, indices.unsqueeze(dim)).squeeze(dim)
      return gather(self, dim, indices)
    samples: ["randn(2, 3), tensor([2, 0]), 1"]

  - name: _put_back(Tensor self, Tensor indices, int[] shape, int dim) -> Tensor
    composite: |
      blank = zeros(shape, dtype=self.dtype)
      if self.dim() < len(shape):
          return scatter(blank, dim, indices.unsqueeze(dim), self.unsqueeze(dim))
      return scatter(blank, dim, indices, self)
    samples: ["randn(2), tensor([2, 0]), (2, 3), 1"]

  - name: _shared_among_equals(Tensor self, Tensor values, Tensor chosen) -> Tensor
    composite: |
      equal = (values == chosen) | ((values != values) & (chosen != chosen))
      return where(equal, self / _cast(equal.sum(), self.dtype), 0)
    samples: ["randn(), tensor([1, 2, 1]), tensor(1)"]

  - name: quantile(Tensor self, Tensor q, int? dim=None, bool keepdim=False, *, str interpolation="linear") -> Tensor
    doc: The `q`-th quantiles along `dim`, or of all elements. A vector `q` gives the first dimension.
    composite: _quantile(self, q, dim, keepdim, interpolation, False)
    variants: [method, out]
    samples: ["randn(2, 4), rand(2), 1", "randn(2, 3), 0.3, interpolation='midpoint'"]

  - name: nanquantile(Tensor self, Tensor q, int? dim=None, bool keepdim=False, *, str interpolation="linear") -> Tensor
    doc: As `quantile`, of all elements but NaN.
    composite: _quantile(self, q, dim, keepdim, interpolation, True)
    variants: [method, out]
    samples: ["randn(2, 4), rand(2), 1"]

  # Places are counted in double precision, since single precision would miss those of a long row.
  - name: _quantile(Tensor self, Tensor q, int? dim, bool keepdim, str interpolation, bool skip_nan) -> Tensor
    composite: |
      if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
          raise ValueError("interpolation must be linear, lower, higher, midpoint or nearest")
      if not self.is_floating_point() or q.is_complex():
          raise TypeError("expected real floating-point tensors")
      if self.numel() == 0 or q.dim() > 1:
          raise ValueError("expected a tensor that is not empty, and a number or a vector as q")
      ranked = sort(self.reshape(self.numel()) if dim is None else self, -1 if dim is None else dim)[0]
      ranked = movedim(ranked, dim, -1) if dim is not None and self.dim() > 0 else ranked.reshape(-1)
      start, span = _quantile_span(ranked, q, skip_nan)
      places = start + span * q.reshape(q.numel())
      places = places + _whole_offset(places, q.dtype)
      if interpolation == "nearest":
          below = round(places.detach())
      else:
          below = ceil(places.detach()) if interpolation == "higher" else floor(places.detach())
      values = gather(ranked, -1, _cast(below, np.int64))
      if interpolation in ("linear", "midpoint"):
          above = gather(ranked, -1, _cast(ceil(places.detach()), np.int64))
          weight = _cast(places - below, self.dtype) if interpolation == "linear" else 0.5
          values = lerp(values, above, weight)
      if interpolation == "linear":
          # On a rank itself both neighbours are that element, so `q` takes the slope beside it.
          lower = minimum(below, maximum(start + span - 1, start))
          gap = gather(ranked, -1, _cast(minimum(lower + 1, start + span), np.int64)) - gather(ranked, -1, _cast(lower, np.int64))
          values = values + where((places == below) & isfinite(gap), gap, 0) * _cast(places - places.detach(), self.dtype)
      shape = tuple(ranked.shape[:-1])
      if keepdim:
          shape = [1 if dim is None or at == dim % self.dim() else self.shape[at] for at in range(self.dim())]
      return movedim(values, -1, 0).reshape(tuple(q.shape) + tuple(shape))
    samples: ["randn(2, 4), rand(2), 0, True, 'linear', False"]

  - name: _quantile_span(Tensor self, Tensor q, bool skip_nan) -> (Tensor start, Tensor span)
    forward: kernels.ordering.quantile_span(self, q, skip_nan)
    output_differentiability: [false, false]
    axes: ... (n), (*_) -> ... (1)
    dtype: float64
    samples: ["randn(2, 3), rand(2), False"]

  # What makes a place whole or half, where only the rounding of a short `q` keeps it from being so.
  - name: _whole_offset(Tensor self, ScalarType dtype) -> Tensor
    forward: |
      offset = np.round(2 * self) / 2 - self
      return offset * (abs(offset) < self * (np.finfo(dtype).eps / 2 if dtype.kind == "f" else 0))
    output_differentiability: [false]
    axes: ...
    dtype: self
    samples: ["rand(2, 3), np.float32"]

planar:
  - name: hypot(Tensor self, Tensor other) -> Tensor
    doc: "`sqrt(self ** 2 + other ** 2)`, with no needless overflow. Its slope at the origin is 0."
    forward: np.hypot(self, other)
    self: grad * _over_radius(self, other)
    other: grad * _over_radius(other, self)
    kind: [pointwise, cone]
    variants: [method, inplace, out]

  - name: atan2(Tensor self, Tensor other) -> Tensor
    doc: The angle of the point with x = `other` and y = `self`. Its slope at the origin is 0.
    forward: np.arctan2(self, other)
    self: grad * _over_squared_radius(other, self)
    other: -grad * _over_squared_radius(self, other)
    kind: pointwise
    switch: cut
    variants: [method, inplace, out]
    aliases: [arctan2]
    samples: ["randn(2, 3), randn(3)"]

  # self / r, where r = hypot(self, other). The quotient rule would cancel near an axis.
  - name: _over_radius(Tensor self, Tensor other) -> Tensor
    forward: kernels.planar.over_radius(self, other)
    self: grad * _over_radius(other, self) * _over_squared_radius(other, self)
    other: -grad * result * _over_squared_radius(other, self)
    kind: pointwise

  # self / r ** 2, the real part of 1 / (self + i * other).
  - name: _over_squared_radius(Tensor self, Tensor other) -> Tensor
    forward: kernels.planar.over_squared_radius(self, other)
    self: |
      partner = _over_squared_radius(other, self)
      return grad * (partner - result) * (partner + result)
    other: -2 * grad * result * _over_squared_radius(other, self)
    kind: pointwise

products:
  # A stack times one matrix is a single product of tall matrices, and so is that matrix's gradient.
  - name: matmul(Tensor self, Tensor other) -> Tensor
    doc: The matrix product. Vectors stand for one row or column, and leading dimensions broadcast.
    forward: kernels.products.matmul(self, other)
    ufunc: np.matmul
    self: |
      if other.dim() == 2:
          return matmul(grad, other.mH)
      if other.dim() == 1:
          return grad[..., None] * other.conj()
      if self.dim() == 1:
          return matmul(other.conj(), grad[..., None])[..., 0]
      if self.dim() == 2:
          return matmul(_rows(grad.mT).mT, _rows(other.mH))
      return matmul(grad, other.mH)
    other: |
      if self.dim() == 1:
          if other.dim() == 1:
              return grad * self.conj()
          if other.dim() == 2:
              return self.conj()[:, None] * grad
          return self.conj()[:, None] * grad[..., None, :]
      if self.dim() == 2 or other.dim() > 2:
          return matmul(self.mH, grad)
      if other.dim() == 1:
          return matmul(_rows(self).mH, grad.reshape(grad.numel()))
      return matmul(_rows(self).mH, _rows(grad))
    result: matmul(self_t, other) + matmul(self, other_t)
    factors: [self, other]
    promote: same
    axes:
      - k, k ->
      - k, ... k n -> ... n
      - ... m k, k -> ... m
      - ... m k, ... k n -> ... m n
    combine: sum
    fresh: true
    complex: true
    variants: [method, out]
    samples:
      - randn(2, 3), randn(3, 4)
      - randn(3), randn(3)
      - randn(2, 3), randn(3)
      - randn(3), randn(3, 2)
      - randn(2, 2, 3), randn(3)
      - randn(3), randn(2, 3, 2)
      - randn(2, 2, 3), randn(3, 2)
      - randn(2, 3), randn(2, 3, 2)
      - randn(2, 1, 2, 3), randn(2, 3, 1)

  - name: _rows(Tensor self) -> Tensor
    composite: self.reshape((math.prod(self.shape[:-1]), self.shape[-1]))
    samples: ["randn(2, 2, 3)"]

  - name: _gram(Tensor self) -> Tensor
    forward: kernels.products.ranked(self.T, self, 2, 2)
    composite: matmul(self.mT, self)
    self: matmul(self.conj(), grad + grad.mT)
    result: matmul(self_t.mT, self) + matmul(self.mT, self_t)
    axes: (k n) -> (n n)
    complex: true
    samples: ["randn(3, 2)"]

  - name: mm(Tensor self, Tensor mat2) -> Tensor
    doc: The product of two matrices.
    forward: kernels.products.ranked(self, mat2, 2, 2)
    self: matmul(grad, mat2.mH)
    mat2: matmul(self.mH, grad)
    result: mm(self_t, mat2) + mm(self, mat2_t)
    factors: [self, mat2]
    promote: same
    axes: m k, k n -> m n
    combine: sum
    fresh: true
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3), randn(3, 4)"]

  - name: bmm(Tensor self, Tensor mat2) -> Tensor
    doc: The products of two equally long stacks of matrices.
    forward: kernels.products.ranked(self, mat2, 3, 3)
    self: matmul(grad, mat2.mH)
    mat2: matmul(self.mH, grad)
    result: bmm(self_t, mat2) + bmm(self, mat2_t)
    factors: [self, mat2]
    promote: same
    axes: b m k, b k n -> b m n
    combine: sum
    complex: true
    variants: [method, out]
    samples: ["randn(2, 2, 3), randn(2, 3, 2)"]

  - name: mv(Tensor self, Tensor vec) -> Tensor
    doc: The product of a matrix and a vector.
    forward: kernels.products.ranked(self, vec, 2, 1)
    self: grad[:, None] * vec.conj()
    vec: matmul(self.mH, grad)
    result: mv(self_t, vec) + mv(self, vec_t)
    factors: [self, vec]
    promote: same
    axes: m k, k -> m
    combine: sum
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3), randn(3)"]

  - name: dot(Tensor self, Tensor other) -> Tensor
    doc: The sum of the products of two vectors' elements, with neither conjugated.
    forward: kernels.products.ranked(self, other, 1, 1)
    self: grad * other.conj()
    other: grad * self.conj()
    result: dot(self_t, other) + dot(self, other_t)
    factors: [self, other]
    promote: same
    axes: k, k ->
    combine: sum
    complex: true
    variants: [method, out]
    samples: ["randn(3), randn(3)"]

  - name: vdot(Tensor self, Tensor other) -> Tensor
    doc: The inner product of two vectors, with the first conjugated.
    composite: dot(self.conj(), other)
    complex: true
    variants: [method, out]
    samples: ["randn(3), randn(3)"]

  - name: outer(Tensor self, Tensor vec2) -> Tensor
    doc: The matrix of all products of an element of one vector and an element of another.
    composite: |
      if self.dim() != 1 or vec2.dim() != 1:
          raise ValueError("expected two vectors")
      return self[:, None] * vec2
    complex: true
    aliases: [ger]
    variants: [method, out]
    samples: ["randn(2), randn(3)"]

  # As in BLAS, a `beta` of 0 leaves `self` unread, so that its NaN and infinities do not spread.
  - name: _add_product(Tensor self, Tensor product, Scalar beta, Scalar alpha) -> Tensor
    composite: |
      if np.broadcast_shapes(self.shape, product.shape) != tuple(product.shape):
          raise ValueError("the tensor to add does not broadcast to the shape of the product")
      if self.dtype.kind in "biu" and product.dtype.kind in "biu":
          # PyTorch converts the factors to the tensors' type.
          beta = bool(beta) if self.dtype == product.dtype == np.bool_ else int(beta)
          alpha = bool(alpha) if self.dtype == product.dtype == np.bool_ else int(alpha)
      start = self
      if beta == 0:
          start = self.masked_fill(full((), True, dtype=np.bool_), 0)
      elif beta != 1:
          start = self * beta
      return start + (product if alpha == 1 else product * alpha)
    complex: true
    samples: ["randn(3), randn(2, 3), 0.5, 2", "randn(3), randn(3), 0, 1"]

  - name: addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor
    doc: "`beta * self + alpha * mm(mat1, mat2)`."
    composite: _add_product(self, mm(mat1, mat2), beta, alpha)
    promote: same(self, mat1, mat2)
    layout: rows
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2), randn(2, 3), randn(3, 2), beta=0.5, alpha=2"]

  - name: addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor
    doc: "`beta * self + alpha * mv(mat, vec)`."
    composite: _add_product(self, mv(mat, vec), beta, alpha)
    promote: same(self, mat, vec)
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2), randn(2, 3), randn(3), beta=0.5, alpha=2"]

  - name: addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor
    doc: "`beta * self + alpha * outer(vec1, vec2)`."
    composite: _add_product(self, outer(vec1, vec2), beta, alpha)
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3), randn(2), randn(3), beta=0.5, alpha=2"]

  - name: baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor
    doc: "`beta * self + alpha * bmm(batch1, batch2)`."
    composite: _add_product(self, bmm(batch1, batch2), beta, alpha)
    promote: same(self, batch1, batch2)
    layout: rows
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2), randn(2, 1, 3), randn(2, 3, 2), beta=0.5, alpha=2"]

  - name: addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor
    doc: "`beta * self + alpha * bmm(batch1, batch2).sum(0)`."
    composite: _add_product(self, bmm(batch1, batch2).sum(0, dtype=self.dtype), beta, alpha)
    promote: same(self, batch1, batch2)
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2), randn(2, 1, 3), randn(2, 3, 2), beta=0.5, alpha=2"]

rearranging:
  - name: diagonal(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor
    doc: The view of a diagonal of two axes, as the last axis.
    forward: kernels.rearranging.diagonal(self, offset, dim1, dim2)
    self: _on_diagonal(grad, self.shape, offset, dim1, dim2)
    kind: [view, linear]
    axes: ... (m@dim1 n@dim2) -> ... (d)
    where: d = kernels.rearranging.diagonal_length(self.shape[dim1], self.shape[dim2], offset)
    complex: true
    variants: [method]
    samples: ["randn(3, 4)", "randn(3, 2, 4), -1, 2, 0"]

  - name: _on_diagonal(Tensor self, int[] shape, int offset, int dim1, int dim2) -> Tensor
    forward: kernels.rearranging.on_diagonal(self, shape, offset, dim1, dim2)
    patch: kernels.patches.Patch(kernels.rearranging.add_diagonal, self, offset, dim1, dim2)
    self: diagonal(grad, offset, dim1, dim2)
    kind: linear
    axes: ... (_) -> shape=... (m@dim1 n@dim2)
    complex: true
    samples: ["randn(3), (3, 4), 1, 0, 1"]

  - name: diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor
    doc: Square matrices with the last axis on a diagonal, and zeros elsewhere.
    composite: _on_diagonal(self, kernels.rearranging.embedded(self.shape, offset, dim1, dim2), offset, dim1, dim2)
    variants: [method]
    samples: ["randn(2, 3)", "randn(2, 3), -1, 2, 0"]

  - name: diag(Tensor self, int diagonal=0) -> Tensor
    doc: The matrix with a vector on a diagonal, or a copy of a matrix's diagonal.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 1, 2)
      return diag_embed(self, diagonal) if self.ndim == 1 else clone(self.diagonal(diagonal))
    variants: [method, out]
    samples: ["randn(3), 1", "randn(3, 4), -1"]

  - name: diagflat(Tensor self, int offset=0) -> Tensor
    doc: The matrix with all the elements on a diagonal.
    composite: diag_embed(reshape(self, (-1,)), offset)
    variants: [method]

  - name: diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor
    doc: A copy with `src` in place of a diagonal.
    forward: kernels.rearranging.diagonal_scatter(self, src, offset, dim1, dim2)
    self: diagonal_scatter(grad, zeros(src.shape, dtype=grad.dtype), offset, dim1, dim2)
    src: diagonal(grad, offset, dim1, dim2)
    kind: linear
    layout: first
    axes: ... (m@dim1 n@dim2), ... (_) -> self=... (m@dim1 n@dim2)
    dtype: self
    complex: true
    variants: [method]
    samples: ["randn(3, 4), randn(3), 1"]

  - name: block_diag(Tensor[] tensors) -> Tensor
    doc: The matrix with these blocks down its diagonal. A vector is one row.
    forward: kernels.rearranging.block_diag(tensors)
    tensors: |
      shapes = to_args_sizes(tensors)
      return [reshape(_slice(grad, key), shape) for key, shape in zip(kernels.rearranging.block_keys(shapes), shapes)]
    kind: linear
    promote: common
    axes: (*_) -> (m n)
    where: m, n = map(sum, zip(*(kernels.shapes.padded(x.shape, 2) for x in tensors), strict=True))
    complex: true
    samples: ["[randn(2, 3), randn(), randn(2)]"]

  - name: _above(int rows, int columns, int diagonal) -> Tensor
    doc: How far each element of a matrix lies above a diagonal.
    composite: arange(columns) - (arange(rows) + max(-rows, min(diagonal, columns)))[:, None]
    output_differentiability: [false]
    samples: ["2, 3, 1"]
  - name: tril(Tensor self, int diagonal=0) -> Tensor
    doc: Each matrix with zeros above a diagonal.
    forward: kernels.rearranging.triangle(self, diagonal, False)
    composite: masked_fill(self, _above(self.size(-2), self.size(-1), diagonal) > 0, 0)
    self: tril(grad, diagonal)
    kind: [linear, copy]
    axes: ... (m n)
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3, 4), 1"]

  - name: triu(Tensor self, int diagonal=0) -> Tensor
    doc: Each matrix with zeros below a diagonal.
    forward: kernels.rearranging.triangle(self, diagonal, True)
    composite: masked_fill(self, _above(self.size(-2), self.size(-1), diagonal) < 0, 0)
    self: triu(grad, diagonal)
    kind: [linear, copy]
    axes: ... (m n)
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3, 4), -1"]

  - name: unfold(Tensor self, int dimension, int size, int step) -> Tensor
    doc: A view of the windows along an axis, each along a new last axis.
    forward: kernels.rearranging.unfold(self, dimension, size, step)
    self: _fold_windows(grad, self.shape, dimension, size, step)
    kind: [view, linear]
    axes:
      - ... (_@dimension) -> ... (count@dimension size) if count
      - -> (size)
    where: count = (self.shape[dimension] - size) // step + 1 if self.shape else 0
    complex: true
    variants: [method]
    samples: ["randn(7, 2), 0, 3, 2", "randn(2, 6), 1, 5, 1"]

  - name: _fold_windows(Tensor self, int[] shape, int dimension, int size, int step) -> Tensor
    forward: kernels.rearranging.fold(self, shape, dimension, size, step)
    self: unfold(grad, dimension, size, step)
    kind: linear
    axes: ... (_@dimension _) -> shape=... (_@dimension)
    complex: true
    samples: ["randn(3, 2, 3), (7, 2), 0, 3, 2"]

  - name: flip(Tensor self, int[] dims) -> Tensor
    doc: A copy with these axes reversed.
    forward: kernels.rearranging.flip(self, dims)
    self: flip(grad, dims)
    kind: [linear, copy]
    layout: first
    axes:
      - ... (*r@dims) if dims
      - ...
    complex: true
    variants: [method]
    samples: ["randn(2, 3, 2), (0, -2)"]

  - name: fliplr(Tensor self) -> Tensor
    doc: A copy with the second axis reversed.
    composite: flip(self, (1,))
    variants: [method]

  - name: flipud(Tensor self) -> Tensor
    doc: A copy with the first axis reversed.
    composite: flip(self, (kernels.shapes.real_axis(0, self.ndim),))
    variants: [method]

  - name: roll(Tensor self, int[] shifts, int[]? dims=None) -> Tensor
    doc: The elements shifted round each of `dims`, or round the flattened tensor.
    forward: kernels.rearranging.roll(self, shifts, dims)
    composite: |
      x = self if dims else self.reshape(-1)
      for shift, dim in zip(shifts, dims or (0,)):
          cut = -shift % max(1, x.size(dim))
          if cut:
              x = cat(split_with_sizes(x, [cut, x.size(dim) - cut], dim)[::-1], dim)
      return x.reshape(self.shape)
    self: roll(grad, tuple([-shift for shift in shifts]), dims)
    kind: [linear, copy]
    axes:
      - ... (*r@dims) if dims
      - (*s)
    complex: true
    variants: [method]
    samples: ["randn(2, 3), 2", "randn(3, 4), (1, -1), (0, 1)"]

  - name: rot90(Tensor self, int k=1, int[] dims=(0, 1)) -> Tensor
    doc: A copy that is turned `k` quarter turns, from the first of `dims` towards the second.
    composite: |
      kernels.rearranging.require_plane(self.ndim, dims)
      if k % 2 == 0:
          return flip(self, dims if k % 4 else ())
      return flip(transpose(self, dims[0], dims[1]), (dims[0] if k % 4 == 1 else dims[1],))
    variants: [method]
    samples: ["randn(2, 3)", "randn(2, 3), 2", "randn(2, 3, 2), -1, (2, 1)"]

  - name: repeat(Tensor self, int[] repeats) -> Tensor
    doc: Copies of the whole tensor, so many along each axis.
    composite: |
      spaced, expanded, merged = kernels.rearranging.repeat_shapes(self.shape, repeats)
      return reshape(clone(expand(reshape(self, spaced), expanded)), merged)
    variants: [method]
    samples: ["randn(2, 3), (2, 1, 2)"]

  - name: tile(Tensor self, int[] dims) -> Tensor
    doc: As `repeat`, with one copy along the leading axes that `dims` leaves out.
    composite: repeat(self, kernels.shapes.padded(dims, self.ndim))
    variants: [method]
    samples: ["randn(2, 3), (2,)"]

  - name: repeat_interleave.int(Tensor self, int repeats, int? dim=None, *, int? output_size=None) -> Tensor
    doc: Each position of an axis, or each element, several times in a row.
    composite: |
      source = reshape(self, (-1,)) if dim is None else self
      axis = kernels.shapes.real_axis(0 if dim is None else dim, source.ndim)
      spaced, expanded, merged = kernels.rearranging.interleave_shapes(source.shape, axis, repeats, output_size)
      return reshape(clone(expand(reshape(source, spaced), expanded)), merged)
    variants: [method]
    samples: ["randn(2, 3), 2", "randn(2, 3), 3, 0"]

  - name: repeat_interleave.Tensor(Tensor self, Tensor repeats, int? dim=None, *, int? output_size=None) -> Tensor
    doc: Each position of an axis, or each element, as many times in a row as its count.
    composite: |
      source = reshape(self, (-1,)) if dim is None else self
      axis = kernels.shapes.real_axis(0 if dim is None else dim, source.ndim)
      return _pick(source, axis, _repeated_positions(repeats, source.size(axis), output_size))
    variants: [method]
    samples: ["randn(2, 3), tensor([2, 0, 1]), 1"]

  - name: repeat_interleave.counts(Tensor self, *, int? output_size=None) -> Tensor
    doc: Each position of a vector of counts, that many times.
    composite: _cast(_repeated_positions(self, self.numel(), output_size), self.dtype)
    output_differentiability: [false]
    variants: [method]
    samples: ["tensor([2, 0, 1])"]

  - name: _repeated_positions(Tensor self, int size, int? total) -> Tensor
    forward: kernels.rearranging.repeated_positions(self, size, total)
    output_differentiability: [false]
    axes:
      - (*_) -> (total) if total
      - (*_) -> (?)
    dtype: int64
    samples: ["tensor([2, 0, 1]), 3, None", "tensor([2, 0, 1]), 3, 3"]

rectifier:
  - name: relu(Tensor self) -> Tensor
    doc: max(x, 0). The slope at 0 is 0.
    forward: kernels.activations.relu(self)
    composite: where(self <= 0, 0, self)
    self: _relu_backward(grad, result)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, inplace]
    samples: ["randn(2, 3)"]

  - name: _relu_backward(Tensor grad_output, Tensor output) -> Tensor
    forward: kernels.activations.relu_backward(grad_output, output)
    composite: where(output == 0, 0, grad_output)
    grad_output: _relu_backward(grad, output)
    output: zeros_like(grad)  # So that a second derivative by the input is zero, and not absent.
    factors: [grad_output]
    kind: pointwise

reduction:
  - name: sum(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The sum over `dim`, or of everything. Integers and bools add up in int64.
    forward: kernels.reduction.total(self, dim, keepdim, dtype)
    self: _spread(grad, self.shape, dim)
    kind: [reduction, linear]
    dtype: wide
    combine: sum(self)
    fresh: true
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3, 2), (0, -1)", "randn(2, 3), 1, True", "randn(), 0"]

  - name: mean(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The mean over `dim`, or of everything.
    forward: kernels.reduction.mean(self, dim, keepdim, dtype)
    self: _spread(grad / kernels.axes.count(self.shape, dim), self.shape, dim)
    kind: [reduction, linear]
    combine: mean(self)
    fresh: true
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3, 2), (0, -1)", "randn(2, 3), 1, True", "randn(), 0"]

  # The result of reducing `dim` of a tensor of this size, with the reduced axes kept.
  - name: _kept(Tensor self, int[] size, int[]? dim) -> Tensor
    composite: reshape(self, kernels.axes.kept_shape(size, dim))
    samples: ["randn(2), (2, 3), 1"]
  - name: _as_reduced(Tensor self, int[] size, int[]? dim, bool keepdim) -> Tensor
    composite: self if keepdim else reshape(self, kernels.axes.dropped_shape(size, dim))
    samples: ["randn(2, 1), (2, 3), 1, False"]

  # A reduction's result, repeated along the reduced axes.
  - name: _spread(Tensor self, int[] size, int[]? dim) -> Tensor
    forward: kernels.axes.spread(self, size, dim)
    composite: expand(_kept(self, size, dim), size)
    factors: [self]
    kind: copy
    axes: (*_) -> size=(*_)
    complex: true
    samples: ["randn(2), (2, 3), 1", "randn(), (2, 3), None"]

  - name: sum_to_size(Tensor self, int[] size) -> Tensor
    doc: Sums over the axes along which `size` would be broadcast to this tensor's shape.
    composite: |
      dim = kernels.axes.broadcast(size, self.shape)
      return reshape(sum(self, dim, True), size) if dim or not size else self
    variants: [method]
    samples: ["randn(2, 3, 2), (3, 1)", "randn(2, 3), (2, 3)"]

  - name: trace(Tensor self) -> Tensor
    doc: The sum of the diagonal of a matrix.
    composite: |
      if self.dim() != 2:
          raise ValueError("expected a matrix")
      return sum(diagonal(self))
    variants: [method]

  - name: nansum(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: "`sum`, leaving out NaN."
    composite: sum(where(isnan(self), False, self), dim, keepdim, dtype=dtype)
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3) + tensor([0, math.nan, 0]), 1, True"]

  - name: nanmean(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: "`mean`, leaving out NaN."
    composite: |
      kernels.reduction.check_inexact(self.dtype if dtype is None else dtype)
      return nansum(self, dim, keepdim, dtype=dtype) / sum(~isnan(self), dim, keepdim)
    kind: reduction
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 1, True"]

  - name: prod(Tensor self, int[]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor
    doc: The product over `dim`, or of everything. Its derivatives of every order are exact at zeros.
    forward: kernels.reduction.product(self, dim, keepdim, dtype)
    self: _kept(grad, self.shape, dim) * _cofactors(_as(self, dtype), dim).conj()
    result: sum(self_t * _cofactors(_as(self, dtype), dim), dim, keepdim, dtype=dtype)
    kind: reduction
    dtype: wide
    combine: prod(self)
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3)", "randn(2, 3), 0, True", "randn(2, 2, 2), (0, 2)", "randn(), 0"]

  - name: _as(Tensor self, ScalarType? dtype) -> Tensor
    composite: self if dtype is None or dtype == self.dtype else _cast(self, dtype)
    samples: ["randn(3), None"]

  # For each element, the product of the others: of those before it, times those after it.
  - name: _cofactors(Tensor self, int[]? dim) -> Tensor
    forward: kernels.cumulative.cofactors(self, dim)
    composite: |
      order, back, shape = kernels.axes.moved_last(self.shape, dim)
      moved = permute(self, order)
      rows = reshape(moved, shape)
      before = _shifted(cumprod(rows, -1), -1, 1, False)
      after = _shifted(flip(cumprod(flip(rows, (-1,)), -1), (-1,)), -1, 1, True)
      return permute(reshape(before * after, moved.shape), back)
    axes: ... (*r@dim)
    complex: true
    samples: ["randn(2, 3), 0", "randn(4) * tensor([1, 0, 1, 0]), None"]

  - name: all(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor
    doc: Whether every element over `dim` is nonzero.
    forward: kernels.reduction.truth(np.logical_and, self, dim, keepdim)
    output_differentiability: [false]
    kind: reduction
    combine: min(self != 0)
    axes:
      - ... if nothing
      - ... *r@dim -> ... 1@dim if keepdim
      - ... *r@dim -> ...
    where: |
      nothing = dim == ()
      truth = self.dtype if self.dtype == np.uint8 else np.bool_
    dtype: truth
    variants: [method, out]
    samples: ["mask(2, 3), 1", "mask(2, 3), ()"]

  - name: any(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor
    doc: Whether some element over `dim` is nonzero.
    forward: kernels.reduction.truth(np.logical_or, self, dim, keepdim)
    output_differentiability: [false]
    kind: reduction
    combine: max(self != 0)
    axes:
      - ... if nothing
      - ... *r@dim -> ... 1@dim if keepdim
      - ... *r@dim -> ...
    where: |
      nothing = dim == ()
      truth = self.dtype if self.dtype == np.uint8 else np.bool_
    dtype: truth
    variants: [method, out]
    samples: ["mask(2, 3), 1", "mask(2, 3), ()"]

  - name: count_nonzero(Tensor self, int[]? dim=None) -> Tensor
    doc: How many elements over `dim` are nonzero.
    forward: kernels.reduction.total(self != 0, dim)
    output_differentiability: [false]
    axes: ... *r@dim -> ...
    dtype: int64
    combine: sum(self != 0)
    variants: [method]
    samples: ["mask(2, 3), 1"]

sampling:
  - name: rand(int[] size, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Uniform in [0, 1).
    composite: _uniform(0.0, 1.0, size, generator=generator, dtype=dtypes.default_dtype() if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["[2, 3]"]

  - name: randn(int[] size, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Standard normal.
    composite: _normal(0.0, 1.0, size, generator=generator, dtype=dtypes.default_dtype() if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["[2, 3]"]

  - name: randint.high(int high, int[] size, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Integers from `low`, or 0, up to but not including `high`.
    composite: randint(0, high, size, generator=generator, dtype=dtype)
    output_differentiability: [false]
    samples: ["9, [2, 3]"]

  - name: randint.low(int low, int high, int[] size, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Integers from `low` up to but not including `high`.
    composite: _integers(low, high, size, generator=generator, dtype=np.int64 if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["4, 9, [2, 3]"]

  - name: rand_like(Tensor self, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Uniform in [0, 1), with the shape and dtype of `self`.
    composite: rand(self.shape, generator=generator, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like

  - name: randn_like(Tensor self, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Standard normal, with the shape and dtype of `self`.
    composite: randn(self.shape, generator=generator, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like

  - name: randint_like.high(Tensor self, int high, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: As `randint`, with the shape and dtype of `self`.
    composite: randint_like(self, 0, high, generator=generator, dtype=dtype)
    output_differentiability: [false]
    sharding: like
    samples: ["rand(2, 3), 9"]

  - name: randint_like.low(Tensor self, int low, int high, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: As `randint`, with the shape and dtype of `self`.
    composite: _integers(low, high, self.shape, generator=generator, dtype=self.dtype if dtype is None else dtype)
    output_differentiability: [false]
    sharding: like
    samples: ["rand(2, 3), 4, 9"]

  - name: randperm(int n, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: The integers below `n` in random order.
    forward: kernels.sampling.permutation(n, np.dtype(np.int64) if dtype is None else dtype, generator)
    output_differentiability: [false]
    axes: -> (n)
    dtype: int64
    samples: ["4"]

  # A shift and a scale of noise, so that `mean` and `std` get the gradient of the sample.
  - name: normal.Tensor(Tensor mean, Tensor std=1.0, *, Generator? generator=None) -> Tensor
    doc: Normal with these means and deviations.
    composite: mean + std * _noise(std, kernels.shapes.broadcast([mean.shape, std.shape]), generator)
    promote: float
    samples: ["randn(2, 3), rand(3)"]

  - name: normal.size(float mean, float std, int[] size, *, Generator? generator=None, ScalarType? dtype=None) -> Tensor
    doc: Normal with one mean and deviation.
    composite: _normal(mean, std, size, generator=generator, dtype=dtypes.default_dtype() if dtype is None else dtype)
    output_differentiability: [false]
    samples: ["1.0, 2.0, [2, 3]"]

  - name: bernoulli(Tensor self, *, Generator? generator=None) -> Tensor
    doc: One with each of these probabilities, and otherwise zero.
    forward: kernels.sampling.bernoulli(self, generator)
    output_differentiability: [false]
    axes: ...
    variants: [method]

  - name: bernoulli.p(Tensor self, float p, *, Generator? generator=None) -> Tensor
    doc: One with probability `p`, in the shape and dtype of `self`.
    composite: _cast(bernoulli(full(self.shape, p, dtype=np.float64), generator=generator), self.dtype)
    output_differentiability: [false]
    variants: [method]
    samples: ["rand(2, 3), 0.5"]

  - name: poisson(Tensor self, Generator? generator=None) -> Tensor
    doc: Poisson counts with these rates.
    forward: kernels.sampling.poisson(self, generator)
    output_differentiability: [false]
    axes: ...

  - name: binomial(Tensor count, Tensor prob, Generator? generator=None) -> Tensor
    doc: The successes in `count` trials, each of which has the probability `prob`.
    forward: kernels.sampling.binomial(count, prob, generator)
    output_differentiability: [false]
    axes: ...
    dtype: prob
    samples: ["tensor([3.0, 8.0, 0.0]), rand(2, 3)"]

  - name: multinomial(Tensor self, int num_samples, bool replacement=False, *, Generator? generator=None) -> Tensor
    doc: Positions drawn in proportion to the weights in each row.
    forward: kernels.sampling.multinomial(self, num_samples, replacement, generator)
    output_differentiability: [false]
    axes: ... (_) -> ... (num_samples)
    dtype: int64
    variants: [method, out]
    samples: ["rand(2, 3), 2"]

  - name: _multinomial_counts(Tensor self, int count, Generator? generator=None) -> Tensor
    forward: kernels.sampling.multinomial_counts(self, count, generator)
    output_differentiability: [false]
    axes: ... (n)
    samples: ["rand(2, 3), 5"]

  - name: _von_mises(Tensor self, Generator? generator=None) -> Tensor
    forward: kernels.sampling.von_mises(self, generator)
    output_differentiability: [false]
    axes: ...

  # The logarithm of a gamma variate, which for a small shape would itself underflow.
  - name: _log_gamma_noise(Tensor self, Generator? generator=None) -> Tensor
    forward: kernels.sampling.log_gamma(self, generator)
    output_differentiability: [false]
    axes: ...

  # Implicit reparameterisation: such a draw moves with its shape so that its quantile stays the same.
  - name: _at_gamma_quantile(Tensor self, Tensor logarithm) -> Tensor
    forward: np.broadcast_arrays(self, logarithm)[1]
    self: grad * _log_gamma_slope(self, result)
    logarithm: non_differentiable
    kind: pointwise
    promote: float64
    samples: ["rand(3, low=0.5, high=4), randn(3)", "rand(3, low=0.01, high=0.02), rand(3, low=-3, high=-1)"]
    verify_through: _at_gamma_quantile(self, log(_gammaincinv(self, sigmoid(logarithm))).detach())

  # Near 0 the quantile is x ** a / gamma(a + 1), which gives the slope where x is out of range.
  - name: _log_gamma_slope(Tensor self, Tensor logarithm) -> Tensor
    forward: kernels.quantiles.log_gamma_slope(self, logarithm)
    composite: |
      near = logarithm < -40
      x = exp(where(near, 0, logarithm))
      return where(near, (digamma(self + 1) - logarithm) / self, _gamma_quantile_slope(self, x) / x)
    kind: pointwise
    promote: float64
    samples: ["rand(3, low=0.5, high=4), randn(3)", "rand(3, low=2, high=30), rand(3, low=1.5, high=3)", "rand(2), rand(2, low=-60, high=-50)"]

  - name: _noise(Tensor self, int[] size, Generator? generator) -> Tensor
    forward: kernels.sampling.noise(self, size, generator)
    output_differentiability: [false]
    axes: (*_) -> size=(*_)
    samples: ["rand(3), [2, 3], None"]

  - name: _uniform(float low, float high, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.uniform(low, high, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["0, 1, [2, 3], dtype=np.float64"]

  - name: _normal(float mean, float std, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.normal(mean, std, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["0, 1, [2, 3], dtype=np.float64"]

  - name: _exponential(float rate, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.exponential(rate, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["1, [2, 3], dtype=np.float64"]

  - name: _cauchy(float median, float scale, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.cauchy(median, scale, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["0, 1, [2, 3], dtype=np.float64"]

  - name: _geometric(float p, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.geometric(p, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["0.5, [2, 3], dtype=np.float64"]

  - name: _integers(int low, int? high, int[] size, *, Generator? generator=None, ScalarType dtype) -> Tensor
    forward: kernels.sampling.integers(low, high, size, dtype, generator)
    output_differentiability: [false]
    axes: -> size=...
    samples: ["0, 5, [2, 3], dtype=np.float64"]

scattering:
  - name: select_scatter(Tensor self, Tensor src, int dim, int index) -> Tensor
    doc: A copy with `src` at one position of an axis.
    composite: |
      key = kernels.shapes.select_key(self.shape, dim, index)
      kernels.rearranging.require_shape(src.shape, _slice(self, key).shape)
      return _slice_put(self, key, src)
    variants: [method]
    samples: ["randn(2, 3), randn(2), 1, -1"]

  - name: slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1) -> Tensor
    doc: A copy with `src` in a slice of an axis.
    composite: |
      key = kernels.shapes.slice_key(self.shape, dim, start, end, step)
      kernels.rearranging.require_shape(src.shape, _slice(self, key).shape)
      return _slice_put(self, key, src)
    variants: [method, out]
    samples: ["randn(2, 5), randn(2, 2), 1, 1, None, 2"]

  - name: masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor
    doc: A copy with the first elements of `source`, in order, where `mask` is true.
    composite: |
      shape = kernels.shapes.broadcast([self.shape, mask.shape])
      positions = _mask_positions(expand(mask, shape), source.numel())
      values = narrow(reshape(source, (-1,)), 0, 0, positions.numel())
      return reshape(index_put(reshape(expand(self, shape), (-1,)), [positions], values), shape)
    promote: same(self, source)
    variants: [method, inplace]
    samples: ["randn(2, 3), tensor([True, False, True]), randn(5)"]

  - name: put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor
    doc: A copy with `source` written or added at these positions of the flattened tensor.
    composite: |
      positions = _positions(index, self.numel(), True)
      return reshape(index_put(reshape(self, (-1,)), [positions], reshape(source, index.shape), accumulate), self.shape)
    promote: same(self, source)
    variants: [method, inplace]
    samples: ["randn(2, 3), tensor([4, -2, 0]), randn(3)"]

  - name: _put_rows(Tensor self, int dim, Tensor index, Tensor values, bool accumulate, bool wrap) -> Tensor
    composite: |
      axis = kernels.shapes.axis_of(dim, self.ndim)
      kernels.shapes.require_ndim(index.ndim, 0, 1)
      rows = atleast_1d(self)
      positions = _positions(atleast_1d(index), rows.size(axis), wrap)
      written = index_put(rows, [None] * axis + [positions], values, accumulate)
      return written if self.ndim else reshape(written, ())
    samples: ["randn(2, 3), 1, tensor([2, 2]), randn(2, 2), False, False"]

  - name: index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor
    doc: A copy with each slice of `alpha * source` added at its position of an axis.
    composite: |
      kernels.gathering.rows_shape(self.shape, dim, index.shape, source.shape)
      scaled = source if alpha == 1 else source * full((), alpha, dtype=source.dtype)
      return _put_rows(self, dim, index, scaled, True, False)
    promote: same(self, source)
    axes: ... (_@dim), (*_), ... (_@dim) -> self=... (_@dim)
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1, tensor([2, 2, 0]), randn(2, 3), alpha=-2"]

  - name: index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor
    doc: A copy with each slice of `source` at its position of an axis. The last duplicate stays.
    composite: |
      kernels.gathering.rows_shape(self.shape, dim, index.shape, source.shape)
      return _put_rows(self, dim, index, source, False, False)
    promote: same(self, source)
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1, tensor([2, 2, 0]), randn(2, 3)"]

  - name: index_fill.Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor
    doc: A copy with one value at these positions of an axis.
    composite: _put_rows(self, dim, index, full((), value, dtype=self.dtype), False, True)
    layout: first
    variants: [method, inplace]
    samples: ["randn(2, 3), 1, tensor([2, -1]), 0.5"]

  - name: index_fill.Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor
    doc: A copy with a 0-d tensor's value at these positions of an axis.
    composite: |
      kernels.shapes.require_ndim(value.ndim, 0, 0)
      return _put_rows(self, dim, index, value, False, True)
    layout: first
    variants: [method, inplace]
    samples: ["randn(2, 3), 1, tensor([2, -1]), randn()"]

  - name: index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, bool include_self=True) -> Tensor
    doc: As `index_add`, combining by "prod", "mean", "amax" or "amin".
    composite: |
      shape = kernels.gathering.rows_shape(self.shape, dim, index.shape, source.shape)
      spread = movedim(reshape(index, kernels.shapes.padded((index.numel(),), len(shape))), -1, dim)
      return scatter_reduce(self, dim, expand(spread, shape), source, reduce, include_self=include_self)
    variants: [method, inplace, out]
    samples: ["randn(3, 2), 0, tensor([2, 2, 0]), randn(3, 2), 'amax'"]

  - name: _scattered(Tensor self, int[] shape) -> Tensor
    doc: The part of a scatter's source that an index of this shape covers.
    composite: |
      if self.shape == shape:
          return self
      return reshape(_slice(atleast_1d(self), kernels.gathering.source_key(self.shape, shape)), shape)
    samples: ["randn(3, 3), (2, 3)"]

  - name: scatter.src(Tensor self, int dim, Tensor index, Tensor src, *, str? reduce=None) -> Tensor
    doc: A copy with `src` written where `gather` would read. The last duplicate stays.
    composite: |
      if reduce is not None:
          return scatter_reduce(self, dim, index, src, kernels.gathering.reduction(reduce, "add", "multiply"))
      offsets = _offsets_along(index, self.shape, dim)
      return reshape(index_put(reshape(self, (-1,)), [offsets], _scattered(src, index.shape)), self.shape)
    promote: same(self, src)
    axes:
      - ...? (_@dim) -> self=...? (_@dim)
      - (*_) -> self=(*_)
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 4)"]

  - name: scatter.value(Tensor self, int dim, Tensor index, Scalar value, *, str? reduce=None) -> Tensor
    doc: A copy with one value written where `gather` would read.
    composite: scatter(self, dim, index, full(index.shape, value, dtype=self.dtype), reduce=reduce)
    axes:
      - ...? (_@dim) -> self=...? (_@dim)
      - (*_) -> self=(*_)
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1, tensor([[2], [0]]), 0.5", "randn(3), 0, tensor([1, 1]), 3, reduce='multiply'"]

  - name: scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor
    doc: A copy with `src` added where `gather` would read.
    composite: _scatter_add(self, dim, index, src if src.shape == index.shape else _scattered(src, index.shape))
    promote: same(self, src)
    axes:
      - ...? (_@dim) -> self=...? (_@dim)
      - (*_) -> self=(*_)
    variants: [method, inplace, out]
    samples: ["randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 4)"]

  - name: _scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor
    forward: kernels.gathering.scatter_add(self, dim, index, src)
    self: grad
    index: non_differentiable
    src: gather(grad, dim, index)
    kind: linear
    axes:
      - ...? (_@dim) -> self=...? (_@dim)
      - (*_) -> self=(*_)
    complex: true
    samples: ["randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 2)"]

  - name: scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True) -> Tensor
    doc: As `scatter_add`, combining by "sum", "prod", "mean", "amax" or "amin".
    composite: |
      kernels.gathering.reduction(reduce, "sum", "prod", "mean", "amax", "amin")
      flat = reshape(self, (-1,))
      offsets = reshape(_offsets_along(index, self.shape, dim), (-1,))
      values = reshape(_scattered(src, index.shape), (-1,))
      if reduce == "prod":
          combined = _product_at(flat, offsets, values, include_self)
      elif reduce == "amax" or reduce == "amin":
          combined = _extreme_at(flat, offsets, values, include_self, reduce == "amax")
      else:
          combined = _sum_at(flat, offsets, values, include_self, reduce == "mean")
      return reshape(combined, self.shape)
    promote: same(self, src)
    variants: [method, inplace, out]
    samples:
      - randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 2), 'prod'
      - randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 2), 'mean', include_self=False
      - randn(2, 3), 1, tensor([[2, 2], [0, 1]]), randn(2, 2), 'amin'

  - name: _sum_at(Tensor self, Tensor offsets, Tensor values, bool include_self, bool average) -> Tensor
    composite: |
      start = self if include_self else index_put(self, [offsets], zeros((), dtype=self.dtype))
      total = index_put(start, [offsets], values, True)
      if not average:
          return total
      counts = index_put(full(self.shape, int(include_self)), [offsets], full((), 1), True)
      counts = _cast(clamp_min(counts, 1), self.dtype if self.dtype.kind in "fc" else np.int64)
      return total / counts if self.dtype.kind in "fc" else _cast(total // counts, self.dtype)
    samples: ["randn(3), tensor([2, 0, 2]), randn(3), True, True"]

  # Running products within each group of equal offsets, by doubling. The last of a group holds its
  # whole product, and is the write that stays. Nothing is divided, so zeros need no special case.
  - name: _product_at(Tensor self, Tensor offsets, Tensor values, bool include_self) -> Tensor
    forward: kernels.gathering.reduce_at(np.multiply, self, offsets, values, include_self)
    composite: |
      order = _stable_order(offsets)
      keys = index(offsets, [order])
      running = index(values, [order])
      one = ones((), dtype=self.dtype)
      for step in kernels.gathering.doublings(offsets.numel()):
          earlier = where(eq(keys[step:], keys[:-step]), running[:-step], one)
          running = cat([running[:step], running[step:] * earlier])
      return index_put(self, [keys], running * index(self, [keys]) if include_self else running)
    axes: (n), (*_), (*_) -> (n)
    dtype: self
    samples: ["randn(3), tensor([2, 0, 2, 2, 0]), randn(5), True", "randn(3), tensor([1, 1]), randn(2), False"]

  - name: _stable_order(Tensor self) -> Tensor
    forward: np.argsort(self, kind="stable")
    output_differentiability: [false]
    axes: ... (n)
    dtype: int64

  - name: _extreme_at(Tensor self, Tensor offsets, Tensor values, bool include_self, bool largest) -> Tensor
    forward: kernels.gathering.reduce_at(np.maximum if largest else np.minimum, self, offsets, values, include_self)
    self, values: |
      own, given = _extreme_shares(self, offsets, values, result, include_self)
      return grad * own, index(grad, [offsets]) * given
    offsets: non_differentiable
    axes: (n), (*_), (*_) -> (n)
    dtype: self
    samples: ["randn(3), tensor([2, 0, 2]), randn(3), True, True", "randn(3), tensor([1, 1]), randn(2), False, False"]

  - name: _extreme_shares(Tensor self, Tensor offsets, Tensor values, Tensor extremes, bool include_self) -> (Tensor, Tensor)
    forward: kernels.gathering.shares(self, offsets, values, extremes, include_self)
    output_differentiability: [false, false]
    axes: (n), (k), (k), (n) -> (n), (k)
    samples: ["tensor([1.0, 2.0]), tensor([0]), tensor([3.0]), tensor([3.0, 2.0]), True"]

searching:
  - name: argwhere(Tensor self) -> Tensor
    doc: The indices of the elements that are not zero, one row for each.
    forward: kernels.searching.argwhere(self)
    output_differentiability: [false]
    axes: (*_) -> (? rank)
    where: rank = len(self.shape)
    dtype: int64
    variants: [method]

  # The public function and method add `as_tuple`, which changes the type of the result.
  - name: nonzero(Tensor self) -> Tensor
    doc: The indices of the elements that are not zero, one row for each.
    composite: argwhere(self)
    output_differentiability: [false]
    variants: [out]

  - name: searchsorted(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, bool right=False, str? side=None, Tensor? sorter=None) -> Tensor
    doc: Where each value would be inserted to keep the last axis of a sequence sorted.
    forward: kernels.searching.searchsorted(sorted_sequence, self, kernels.searching.side_of(right, side), sorter, out_int32)
    output_differentiability: [false]
    promote: common(sorted_sequence, self)
    axes:
      - (n), ..., (n) -> ...
      - ... (n), ... (k), ... (n) -> ... (k)
    where: position = np.int32 if out_int32 else np.int64
    dtype: position
    variants: [out]
    samples: ["tensor([0.2, 0.5]), rand(2, 3)", "tensor([[0.2, 0.5], [0.1, 0.3]]), rand(2, 3)"]

  - name: bucketize(Tensor self, Tensor boundaries, *, bool out_int32=False, bool right=False) -> Tensor
    doc: The bucket between sorted boundaries that each value falls in.
    composite: |
      kernels.shapes.require_ndim(boundaries.ndim, 1, 1)
      return searchsorted(boundaries, self, out_int32=out_int32, right=right)
    output_differentiability: [false]
    variants: [out]
    samples: ["rand(2, 3), tensor([0.3, 0.6])"]

  - name: isin(Tensor elements, Tensor test_elements, *, bool assume_unique=False, bool invert=False) -> Tensor
    doc: Whether each of `elements` is among `test_elements`.
    forward: np.isin(elements, test_elements, assume_unique, invert)
    output_differentiability: [false]
    promote: common
    axes: ..., (*_) -> ...
    dtype: bool
    variants: [out]

  - name: bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor
    doc: How often each integer from 0 occurs, or the sum of its weights.
    composite: |
      counts = _bins(self, minlength)
      if weights is None:
          return counts
      kernels.rearranging.require_shape(weights.shape, self.shape)
      dtype = weights.dtype if weights.dtype.kind in "fc" else np.float64
      return index_put(zeros(counts.shape, dtype=dtype), [_cast(self, np.int64)], weights, True)
    variants: [method]
    samples: ["tensor([2, 0, 2]), randn(3), 4"]

  - name: _bins(Tensor self, int minlength) -> Tensor
    forward: kernels.searching.bins(self, minlength)
    output_differentiability: [false]
    axes: (_) -> (?)
    dtype: int64
    samples: ["tensor([2, 0, 1]), 0"]

  - name: _groups(Tensor self, bool consecutive) -> (Tensor first, Tensor inverse, Tensor counts)
    forward: kernels.searching.groups(self, consecutive)
    output_differentiability: [false, false, false]
    axes: (n *_) -> (?), (n), (?)
    dtype: int64
    samples: ["tensor([2, 0, 1]), False"]

selection:
  - name: where.self(Tensor condition, Tensor self, Tensor other) -> Tensor
    doc: "`self` where `condition` holds, and `other` elsewhere."
    forward: kernels.selection.where(condition, self, other)
    condition: non_differentiable
    self: where(condition, grad, 0)
    other: where(condition, 0, grad)
    result: where(condition, self_t, other_t)
    kind: [pointwise, selection]
    promote: common(self, other)
    fresh: true
    complex: true
    variants: [out]
    samples: ["mask(2, 3), randn(2, 3), randn(3)"]

  - name: where(Tensor condition) -> Tensor[]
    doc: The positions of the nonzero elements, as one tensor for each dimension.
    composite: unbind(nonzero(condition if condition.dim() else reshape(condition, (1,))), 1)
    output_differentiability: [false]

  - name: masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor
    doc: "`value` where `mask` holds, and `self` elsewhere, in the dtype of `self`."
    forward: kernels.selection.masked_fill(self, mask, value)
    self: where(mask, 0, grad)
    mask: non_differentiable
    result: masked_fill(self_t, mask, 0)
    kind: [pointwise, selection]
    promote: none
    layout: rows
    complex: true
    variants: [method, inplace]
    samples: ["randn(2, 3), mask(3), 2.5"]

  - name: masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor
    doc: "`value` where `mask` holds, and `self` elsewhere, in the dtype of `self`."
    composite: |
      if value.dim() != 0:
          raise ValueError("value must have no dimensions; use `where` for a tensor of values")
      return where(mask, value if value.dtype == self.dtype else _cast(value, self.dtype), self)
    layout: rows
    variants: [method, inplace]
    samples: ["randn(2, 3), mask(3), randn()"]

  # `where(mask, incoming, 0)`. Where `self` is NaN, so is the value that was clamped, and the zero
  # is a computed one: it does not hide the NaN slope of whatever made `self`.
  - name: _let_through(Tensor incoming, Tensor mask, Tensor self) -> Tensor
    forward: kernels.selection.where(mask, incoming, 0)
    composite: where(mask, incoming, where(isnan(self), incoming * sign(self), 0))
    factors: [incoming]
    kind: pointwise
    promote: none
    samples: ["randn(2, 3), mask(2, 3), randn(2, 3)"]

  - name: maximum(Tensor self, Tensor other) -> Tensor
    doc: The larger of each pair, or NaN if either is. A tie splits the gradient.
    forward: np.maximum(self, other)
    self: where(self < other, 0, where(self == other, grad / 2, grad))
    other: where(self > other, 0, where(self == other, grad / 2, grad))
    kind: [pointwise, selection]
    switch: kink
    variants: [method, out]

  - name: minimum(Tensor self, Tensor other) -> Tensor
    doc: The smaller of each pair, or NaN if either is. A tie splits the gradient.
    forward: np.minimum(self, other)
    self: where(self > other, 0, where(self == other, grad / 2, grad))
    other: where(self < other, 0, where(self == other, grad / 2, grad))
    kind: [pointwise, selection]
    switch: kink
    variants: [method, out]

  - name: fmax(Tensor self, Tensor other) -> Tensor
    doc: The larger of each pair, ignoring NaN. A tie goes to `self`.
    forward: np.fmax(self, other)
    self: where((self >= other) | isnan(other), grad, 0)
    other: where((self >= other) | isnan(other), 0, grad)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, out]

  - name: fmin(Tensor self, Tensor other) -> Tensor
    doc: The smaller of each pair, ignoring NaN. A tie goes to `self`.
    forward: np.fmin(self, other)
    self: where((self <= other) | isnan(other), grad, 0)
    other: where((self <= other) | isnan(other), 0, grad)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, out]

  - name: clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor
    doc: "`minimum(maximum(self, min), max)`. On a bound, `self` takes the gradient."
    forward: kernels.selection.clamp(self, min, max)
    self: |
      if min is None:
          return _let_through(grad, self <= max, self)
      if max is None:
          return _let_through(grad, self >= min, self)
      return _let_through(grad, (self >= min) & (self <= max), self)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, inplace, out]
    aliases: [clip]
    samples: ["randn(2, 3), -0.5, 0.5", "randn(2, 3), min=0", "randn(2, 3), max=0"]

  - name: clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor
    doc: "`minimum(maximum(self, min), max)`. On a bound, `self` takes the gradient."
    composite: |
      if min is None and max is None:
          raise ValueError("at least one of min and max is needed")
      if min is None:
          return clamp_max(self, max)
      return clamp_min(self, min) if max is None else _clamp_between(self, min, max)
    kind: pointwise
    promote: common
    variants: [method, inplace, out]
    aliases: [clip]
    samples: ["randn(2, 3), randn(3), randn(2, 1)", "randn(2, 3), None, randn(3)"]

  - name: _clamp_between(Tensor self, Tensor min, Tensor max) -> Tensor
    forward: np.minimum(np.maximum(self, min), max)
    self: _let_through(grad, (self >= min) & (self <= max), self)
    min: _let_through(grad, (self < min) & (min <= max), min)
    max: _let_through(grad, (self > max) | (max < min), max)
    kind: pointwise

  - name: clamp_min(Tensor self, Tensor min) -> Tensor
    doc: "`maximum(self, min)`, except that `self` takes the gradient of a tie."
    forward: np.maximum(min, self)
    self: _let_through(grad, self >= min, self)
    min: _let_through(grad, self < min, min)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, inplace, out]

  - name: clamp_max(Tensor self, Tensor max) -> Tensor
    doc: "`minimum(self, max)`, except that `self` takes the gradient of a tie."
    forward: np.minimum(max, self)
    self: _let_through(grad, self <= max, self)
    max: _let_through(grad, self > max, max)
    kind: [pointwise, selection]
    switch: kink
    variants: [method, inplace, out]

  - name: nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor
    doc: Replaces NaN and the infinities, by default with 0 and the dtype's extremes.
    forward: np.nan_to_num(self, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf)
    self: where(isfinite(self), grad, 0)
    kind: pointwise
    variants: [method, inplace, out]

series:
  - name: diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor
    doc: The `n`-th differences of neighbours along `dim`, after `prepend` and `append` are joined on.
    composite: |
      if self.dim() == 0 or n < 0:
          raise ValueError("expected at least one dimension, and an order that is not negative")
      steps = self
      if n > 0 and (prepend is not None or append is not None):
          steps = cat([x for x in (prepend, self, append) if x is not None], dim)
      length = steps.size(dim)
      if n == 0 or length == 0:
          return clone(steps)
      for done in range(min(n, length)):
          later, earlier = narrow(steps, dim, 1, length - done - 1), narrow(steps, dim, 0, length - done - 1)
          steps = later != earlier if steps.dtype == np.bool_ else later - earlier
      return steps
    complex: true
    variants: [method, out]
    samples: ["randn(2, 4), 2", "randn(2, 3), 1, 0, randn(1, 3), randn(2, 3)"]

  - name: _trapezoids(Tensor self, Tensor? x, Scalar? dx, int dim) -> Tensor
    composite: |
      if self.dim() == 0 or (x is not None and (dx is not None or x.dim() == 0)):
          raise ValueError("expected at least one dimension, and only one of x and dx")
      length = self.size(dim)
      count, axis = max(length - 1, 0), dim % self.dim() - self.dim()
      means = narrow(self, dim, 0, count) * 0.5 + narrow(self, dim, length - count, count) * 0.5
      if x is None:
          return means if dx is None else means * dx
      points = x.reshape((x.numel(),) + (1,) * (-axis - 1)) if x.dim() == 1 else x
      if points.dim() < -axis or points.size(axis) != length:
          raise ValueError("x must have one element for each sample along dim")
      return means * diff(points if x.dtype.kind in "fc" else _cast(points, np.int64), 1, axis)
    complex: true
    samples: ["randn(2, 3), randn(2), None, 0"]

  - name: trapezoid(Tensor y, Tensor? x=None, *, Scalar? dx=None, int dim=-1) -> Tensor
    doc: The integral along `dim` by the trapezoidal rule, over the points `x` or in steps of `dx`.
    composite: _trapezoids(y, x, dx, dim).sum(dim % y.dim() - y.dim())
    complex: true
    aliases: [trapz]
    samples: ["randn(2, 3), randn(2, 3)", "randn(3, 2), dx=0.5, dim=0"]

  - name: cumulative_trapezoid(Tensor y, Tensor? x=None, *, Scalar? dx=None, int dim=-1) -> Tensor
    doc: The running integral along `dim` by the trapezoidal rule.
    composite: cumsum(_trapezoids(y, x, dx, dim), dim % y.dim() - y.dim())
    complex: true
    samples: ["randn(2, 3), randn(3)"]

  - name: _weights_check(Tensor self, int count, str name) -> Tensor
    forward: kernels.covariance.check_weights(self, count, name)
    output_differentiability: [false]
    axes: (*_) ->
    samples: ["rand(3), 3, 'aweights'"]

  - name: cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor
    doc: The covariances of the rows. `fweights` counts each column, and `aweights` weights it.
    composite: |
      if self.dim() > 2:
          raise ValueError("expected at most two dimensions")
      rows = self if self.dim() == 2 else self.reshape((1, self.numel()))
      count = rows.shape[1]
      if fweights is None and aweights is None:
          centred = rows - rows.sum(1, True) / count
          return (matmul(centred, centred.mH) / max(count - correction, 0)).squeeze()
      counts = importances = ones((count,), dtype=self.real.dtype)
      if fweights is not None:
          counts = counts * (fweights + _weights_check(fweights, count, "fweights"))
      if aweights is not None:
          checked = aweights + _weights_check(aweights, count, "aweights")
          importances = importances * _cast(checked, importances.dtype)
      weights = counts * importances
      total = weights.sum()
      centred = rows - (rows * weights).sum(1, True) / total
      freedom = total - correction * (weights * importances).sum() / total
      return (matmul(centred * weights, centred.mH) / freedom.masked_fill(freedom < 0, 0)).squeeze()
    promote: float(self)
    complex: true
    variants: [method]
    samples: ["randn(2, 4)", "randn(2, 3), fweights=tensor([1, 3, 2]), aweights=rand(3, real=True)"]

  - name: _row_scales(Tensor self) -> Tensor
    forward: kernels.covariance.row_scales(self)
    output_differentiability: [false]
    axes: ... (_) -> ... (1)
    dtype: real

  # Scaling a row changes nothing, and keeps its squares in range. Clipping only mends rounding, so
  # it leaves the derivative alone.
  - name: corrcoef(Tensor self) -> Tensor
    doc: The correlation coefficients of the rows.
    composite: |
      if self.dim() > 2:
          raise ValueError("expected at most two dimensions")
      rows = self if self.dim() == 2 else self.reshape((1, self.numel()))
      rows = rows / _row_scales(rows)
      centred = rows - rows.sum(1, True) / rows.shape[1]
      units = centred / sqrt((centred * centred.conj()).real.sum(1, True))
      cosines = matmul(units, units.mH)
      return (cosines + _clipping(cosines)).squeeze()
    promote: float
    complex: true
    variants: [method]
    samples: ["randn(3, 4)"]

  - name: _clipping(Tensor self) -> Tensor
    forward: (np.clip(self.real, -1, 1) - self.real).astype(self.dtype)
    output_differentiability: [false]
    axes: ...

shapes:
  - name: ravel(Tensor self) -> Tensor
    doc: The elements as a vector, which is a view only of a contiguous tensor.
    forward: self.ravel()
    self: reshape(grad, self.shape)
    kind: [view, linear]
    axes: reshape
    where: shape = (math.prod(self.shape),)
    complex: true
    variants: [method]

  - name: unflatten(Tensor self, int dim, int[] sizes) -> Tensor
    doc: One axis as several.
    composite: reshape(self, kernels.shapes.unflattened(self.shape, dim, sizes))
    variants: [method]
    samples: ["randn(2, 6), 1, (2, -1)"]

  - name: reshape_as(Tensor self, Tensor other) -> Tensor
    doc: The same elements in the shape of `other`.
    composite: reshape(self, other.shape)
    variants: [method]
    samples: ["randn(2, 3), mask(6)"]

  - name: view_as(Tensor self, Tensor other) -> Tensor
    doc: The same memory in the shape of `other`.
    composite: reshape(self, other.shape)
    samples: ["randn(2, 3), mask(6)"]

  - name: expand_as(Tensor self, Tensor other) -> Tensor
    doc: A view that is broadcast to the shape of `other`.
    composite: expand(self, other.shape)
    variants: [method]
    samples: ["randn(3), mask(2, 3)"]

  - name: broadcast_to(Tensor self, int[] size) -> Tensor
    doc: A view that is broadcast to this shape.
    composite: expand(self, size)
    variants: [method]
    samples: ["randn(3), (2, 3)"]

  - name: broadcast_tensors(Tensor[] tensors) -> Tensor[]
    doc: Views that are broadcast to one shape.
    composite: |
      shape = kernels.shapes.broadcast([tensor.shape for tensor in tensors])
      return [expand(tensor, shape) for tensor in tensors]
    samples: ["[randn(2, 1), randn(3)]"]

  - name: meshgrid(Tensor[] tensors, *, str indexing="ij") -> Tensor[]
    doc: Vectors expanded to the coordinates of a grid. With "xy" the first two axes swap.
    composite: |
      lines, shape = kernels.rearranging.grid_shapes([tensor.shape for tensor in tensors], indexing)
      return [expand(reshape(tensor, line), shape) for tensor, line in zip(tensors, lines)]
    promote: same
    samples: ["[randn(2), randn(3)]", "[randn(2), randn(), randn(3)], indexing='xy'"]

  - name: cartesian_prod(Tensor[] tensors) -> Tensor
    doc: Every way to take one element from each vector, as rows.
    composite: |
      columns = [ravel(grid) for grid in meshgrid(tensors)]
      return columns[0] if len(tensors) == 1 else stack(columns, 1)
    samples: ["[randn(2), randn(3)]"]

  - name: movedim(Tensor self, int[] source, int[] destination) -> Tensor
    doc: A view with some axes in new places, and the others in their old order.
    composite: permute(self, kernels.shapes.moved(self.ndim, source, destination))
    variants: [method]
    aliases: [moveaxis]
    samples: ["randn(2, 3, 4), (0, 1), (-1, 0)"]

  - name: adjoint(Tensor self) -> Tensor
    doc: The conjugate transpose of each matrix in a batch.
    composite: mH(self)
    complex: true
    variants: [method]

  - name: atleast_1d(Tensor self) -> Tensor
    doc: A scalar as a vector, and anything else as it is.
    composite: self if self.ndim else reshape(self, (1,))
    samples: ["randn()"]

  - name: atleast_2d(Tensor self) -> Tensor
    doc: A scalar or a vector as one row, and anything else as it is.
    composite: self if self.ndim > 1 else reshape(self, (1, self.numel()))
    samples: ["randn(3)"]

  - name: atleast_3d(Tensor self) -> Tensor
    doc: As `atleast_2d`, and then a matrix with a last axis of size 1.
    composite: self if self.ndim > 2 else unsqueeze(atleast_2d(self), -1)
    samples: ["randn(3)"]

  - name: hstack(Tensor[] tensors) -> Tensor
    doc: Tensors joined along their second axis, or vectors end to end.
    composite: cat([atleast_1d(tensor) for tensor in tensors], 1 if len(tensors) and tensors[0].ndim > 1 else 0)
    variants: [out]
    samples: ["[randn(2, 1), randn(2, 3)]", "[randn(), randn(2)]"]

  - name: vstack(Tensor[] tensors) -> Tensor
    doc: Tensors joined along their first axis, with vectors as rows.
    composite: cat([atleast_2d(tensor) for tensor in tensors], 0)
    variants: [out]
    aliases: [row_stack]
    samples: ["[randn(3), randn(2, 3)]"]

  - name: dstack(Tensor[] tensors) -> Tensor
    doc: Tensors joined along their third axis.
    composite: cat([atleast_3d(tensor) for tensor in tensors], 2)
    variants: [out]
    samples: ["[randn(2, 3), randn(2, 3, 2)]"]

  - name: column_stack(Tensor[] tensors) -> Tensor
    doc: Tensors joined along their second axis, with vectors as columns.
    composite: cat([tensor if tensor.ndim > 1 else reshape(tensor, (tensor.numel(), 1)) for tensor in tensors], 1)
    variants: [out]
    samples: ["[randn(2), randn(2, 3)]"]

  - name: tensor_split.sections(Tensor self, int indices_or_sections, int dim=0) -> Tensor[]
    doc: Exactly so many views of nearly one size, or the views between these positions.
    composite: split_with_sizes(self, kernels.shapes.section_sizes(self.shape, dim, indices_or_sections), dim)
    samples: ["randn(5, 2), 3"]

  - name: tensor_split.indices(Tensor self, int[] indices_or_sections, int dim=0) -> Tensor[]
    doc: The views between these positions.
    composite: "[_slice(self, key) for key in kernels.shapes.between_keys(self.shape, dim, indices_or_sections)]"
    samples: ["randn(5, 2), (3, 1)"]

  - name: hsplit.sections(Tensor self, int indices_or_sections) -> Tensor[]
    doc: Equal views of the second axis, or of a vector.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 1)
      dim = min(self.ndim - 1, 1)
      return split_with_sizes(self, kernels.shapes.section_sizes(self.shape, dim, indices_or_sections, True), dim)
    variants: [method]
    samples: ["randn(2, 4), 2"]

  - name: hsplit.indices(Tensor self, int[] indices_or_sections) -> Tensor[]
    doc: The views between these positions of the second axis, or of a vector.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 1)
      return tensor_split(self, indices_or_sections, min(self.ndim - 1, 1))
    variants: [method]
    samples: ["randn(2, 4), (1, 3)"]

  - name: vsplit.sections(Tensor self, int indices_or_sections) -> Tensor[]
    doc: Equal views of the first axis.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 2)
      dim = 0
      return split_with_sizes(self, kernels.shapes.section_sizes(self.shape, dim, indices_or_sections, True), dim)
    variants: [method]
    samples: ["randn(4, 2), 2"]

  - name: vsplit.indices(Tensor self, int[] indices_or_sections) -> Tensor[]
    doc: The views between these positions of the first axis.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 2)
      return tensor_split(self, indices_or_sections, 0)
    variants: [method]
    samples: ["randn(4, 2), (1, 3)"]

  - name: dsplit.sections(Tensor self, int indices_or_sections) -> Tensor[]
    doc: Equal views of the third axis.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 3)
      dim = 2
      return split_with_sizes(self, kernels.shapes.section_sizes(self.shape, dim, indices_or_sections, True), dim)
    variants: [method]
    samples: ["randn(2, 1, 4), 2"]

  - name: dsplit.indices(Tensor self, int[] indices_or_sections) -> Tensor[]
    doc: The views between these positions of the third axis.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 3)
      return tensor_split(self, indices_or_sections, 2)
    variants: [method]
    samples: ["randn(2, 1, 4), (1, 3)"]

softmax:
  - name: softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor
    doc: The exponentials, scaled to sum to 1 along `dim`.
    forward: kernels.softmax.softmax(self if dtype is None else kernels.shapes.cast(self, dtype), dim)
    composite: |
      x = self if dtype is None else self.to(dtype)
      terms = exp(x - amax(x, dim, True))
      return terms / sum(terms, dim, True)
    self: _softmax_backward(grad, result, dim)
    result: _softmax_backward(self_t if dtype is None else self_t.to(dtype), result, dim)
    axes: ... (n@dim)
    complex: true    # The input may be, if `dtype` is real.
    variants: [method]
    samples: ["randn(2, 3, real=True), 1", "randn(3, 2), 0, np.float64", "randn(real=True), 0"]

  # As in `_shares`, the gradient of a dominant share is taken off first.
  - name: _softmax_backward(Tensor grad_output, Tensor output, int dim) -> Tensor
    forward: kernels.softmax.softmax_backward(grad_output, output, dim)
    composite: |
      rest = grad_output - where(output > 0.5, grad_output, 0).sum(dim, True)
      return output * (rest - (rest * output).sum(dim, True))
    factors: [grad_output]
    axes: ... (n@dim)
    verify_through: _softmax_backward(grad_output, softmax(output, dim), dim)
    promote: common
    samples: ["randn(2, 3), softmax(3 * randn(2, 3), 1), 1"]

  - name: log_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor
    doc: The logarithm of `softmax`, computed without underflow.
    forward: kernels.softmax.log_softmax(self if dtype is None else kernels.shapes.cast(self, dtype), dim)
    composite: |
      x = self if dtype is None else self.to(dtype)
      gaps = x - amax(x, dim, True)
      return gaps - log(sum(exp(gaps), dim, True))
    self: _log_softmax_backward(grad, result, dim)
    result: |
      moved, shares = self_t if dtype is None else self_t.to(dtype), exp(result)
      rest = moved - where(shares > 0.5, moved, 0).sum(dim, True)
      return rest - (rest * shares).sum(dim, True)
    axes: ... (n@dim)
    complex: true
    variants: [method]
    samples: ["randn(2, 3, real=True), 1", "randn(3, 2), 0, np.float64", "randn(real=True), 0"]

  # The slopes add up to 0. That of a dominant share would cancel, so it is found from the others.
  - name: _log_softmax_backward(Tensor grad_output, Tensor output, int dim) -> Tensor
    forward: kernels.softmax.log_softmax_backward(grad_output, output, dim)
    composite: |
      dominant = output > math.log(0.6)
      others = where(dominant, 0, grad_output - exp(output) * grad_output.sum(dim, True))
      return where(dominant, -others.sum(dim, True), others)
    factors: [grad_output]
    axes: ... (n@dim)
    verify_through: _log_softmax_backward(grad_output, log_softmax(output, dim), dim)
    samples: ["randn(2, 3), log_softmax(3 * randn(2, 3), 1), 1"]

solvers:
  - name: linalg_inv(Tensor self) -> Tensor
    doc: The inverse of each matrix. A singular one raises `LinAlgError`.
    forward: kernels.matrices.inverse(self)
    self: _inverse_slope(result.mH, grad)
    result: _inverse_slope(result, self_t)
    layout: columns
    axes: ... (n n)
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3) + 4 * eye(3)"]

  - name: _inverse_or_nan(Tensor self) -> Tensor
    forward: kernels.matrices.inverse_or_nan(self)
    self: _inverse_slope(result.mH, grad)
    result: _inverse_slope(result, self_t)
    axes: ... (n n)
    complex: true
    samples: ["randn(3, 3) + 4 * eye(3)"]

  # How far an inverse moves when its matrix moves by `step`.
  - name: _inverse_slope(Tensor inverse, Tensor step) -> Tensor
    composite: -matmul(inverse, matmul(step, inverse))
    samples: ["randn(3, 3), randn(3, 3)"]

  - name: linalg_inv_ex(Tensor self, *, bool check_errors=False) -> (Tensor inverse, Tensor info)
    doc: The inverses, and LAPACK's status for each. A singular matrix gives NaN and a status above 0.
    composite: |
      kernels.matrices.check(self.shape, self.dtype)
      inverse = linalg_inv(self) if check_errors else _inverse_or_nan(self)
      return inverse, _zero_pivots(linalg_lu_factor(self.detach())[0])
    complex: true
    variants: [out]
    samples: ["randn(3, 3) + 4 * eye(3)"]

  - name: _zero_pivots(Tensor self) -> Tensor
    forward: kernels.triangular.zero_pivots(self)
    output_differentiability: [false]
    axes: ... (m n) -> ...
    dtype: int32

  - name: linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor
    doc: X with `A @ X = B`, or with `X @ A = B` if not `left`. `B` may be a stack of vectors.
    composite: |
      if B.dim() == 1 or (B.dim() > 1 and tuple(B.shape) == tuple(A.shape[:-1])):
          if not left:
              raise ValueError("with left=False, B must be a matrix and not a vector")
          return _solve_columns(A, B[..., None])[..., 0]
      if left or A.dim() < 2 or B.dim() < 2:
          return _solve_columns(A, B)
      return _solve_columns(A.mT, B.mT).mT
    promote: same
    complex: true
    variants: [out]
    samples:
      - randn(2, 3, 3) + 4 * eye(3), randn(3)
      - randn(3, 3) + 4 * eye(3), randn(2, 1, 3), left=False

  # Backward solves with the same matrix, so it pays to keep the factors of a large one.
  - name: _solve_columns(Tensor self, Tensor other) -> Tensor
    composite: |
      kernels.matrices.check_system(self.shape, self.dtype, other.shape)
      is_fixed = all(isinstance(size, int) for size in (*self.shape, *other.shape))
      if is_fixed and self.dim() == 2 and other.dim() == 2 and self.shape[0] >= 48 and other.shape[1] > 0:
          packed, pivots = linalg_lu_factor(self.detach())
          return _solve_factored(self, other, packed, pivots, False)
      return _solve(self, other)
    complex: true
    samples: ["randn(3, 3) + 4 * eye(3), randn(3, 2)"]

  - name: _solve(Tensor self, Tensor other) -> Tensor
    forward: kernels.matrices.solve(self, other)
    self, other: |
      back = _solve(self.mH, grad)
      return -matmul(back, result.mH) if grad_input_mask[0] else None, back
    result: _solve(self, other_t - matmul(self_t, result))
    factors: [other]
    layout: columns
    axes: ... (n n), ... (n) k -> ... (n) k
    complex: true
    samples: ["randn(3, 3) + 4 * eye(3), randn(2, 3, 2)"]

  # `packed` and `pivots` are only a cache of `self`.
  - name: _solve_factored(Tensor self, Tensor other, Tensor packed, Tensor pivots, bool adjoint) -> Tensor
    forward: kernels.triangular.solve_factored(packed, pivots, other, adjoint)
    self, other: |
      back = _solve_factored(self, grad, packed, pivots, not adjoint)
      if not grad_input_mask[0]:
          return None, back
      return matmul(result, -back.mH) if adjoint else matmul(-back, result.mH), back
    packed: non_differentiable
    pivots: non_differentiable
    layout: columns
    axes: (*_), (n) k, (*_), (*_) -> (n) k
    complex: true
    samples:
      - randn(3, 3) + 4 * eye(3), randn(3, 2), eye(3, dtype=np.float64), tensor([1, 2, 3], np.int32), False
      - randn(3, 3) + 4 * eye(3), randn(3, 2), eye(3), eye(3), True
    verify_through: _solve_factored(self, other, linalg_lu_factor(self.detach())[0], linalg_lu_factor(self.detach())[1], adjoint)

  - name: linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool unitriangular=False) -> Tensor
    doc: As `solve`, reading only one triangle of `self`, and not its diagonal if `unitriangular`.
    composite: |
      if left or self.dim() < 2 or B.dim() < 2:
          return _solve_triangular(self, B, upper, unitriangular)
      return _solve_triangular(self.mT, B.mT, not upper, unitriangular).mT
    promote: same
    complex: true
    variants: [out]
    samples: ["randn(3, 3) + 4 * eye(3), randn(2, 3), upper=True, left=False"]

  - name: _solve_triangular(Tensor self, Tensor other, bool upper, bool unit=False) -> Tensor
    forward: kernels.triangular.solve(self, other, upper, unit)
    self, other: |
      back = _solve_triangular(self.mH, grad, not upper, unit)
      if not grad_input_mask[0]:
          return None, back
      whole = matmul(-back, result.mH)
      return triu(whole, int(unit)) if upper else tril(whole, -int(unit)), back
    result: |
      read = triu(self_t, int(unit)) if upper else tril(self_t, -int(unit))
      return _solve_triangular(self, other_t - matmul(read, result), upper, unit)
    factors: [other]
    layout: columns
    axes: ... (n n), ... (n) k -> ... (n) k
    complex: true
    samples:
      - randn(3, 3) + 4 * eye(3), randn(2, 3, 2), False
      - randn(3, 3), randn(3, 2), True, True

  - name: linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor
    doc: The lower triangular L with `L @ L.mH = self`, or its adjoint. The gradient is that for Hermitian changes.
    composite: linalg_cholesky_ex(self, upper=upper, check_errors=True)[0]
    complex: true
    variants: [out]
    samples: ["randn(3, 3) + 6 * eye(3)"]
    verify_through: linalg_cholesky(self + self.mH, upper=upper)

  # dL = L Φ(L⁻¹ dA L⁻ᴴ), where Φ takes the lower triangle and half of the diagonal.
  - name: linalg_cholesky_ex(Tensor self, *, bool upper=False, bool check_errors=False) -> (Tensor L, Tensor info)
    doc: The Cholesky factors, and LAPACK's status for each. A failure gives NaN and a status above 0.
    forward: kernels.triangular.cholesky(self, upper, check_errors)
    self: |
      lower = L.mH if upper else L
      inner = matmul(lower.mH, grad.mH if upper else grad) * 0.5
      half = _solve_triangular(lower.mH, tril(inner, -1) + tril(inner).mH, True)
      return _solve_triangular(lower.mH, half.mH, True)
    result: |
      lower = L.mH if upper else L
      inner = _solve_triangular(lower, _solve_triangular(lower, self_t + self_t.mH, False).mH, False)
      moved = tril(matmul(lower, (tril(inner, -1) + tril(inner)) * 0.25))
      return moved.mH if upper else moved
    output_differentiability: [true, false]
    layout: [columns, rows]
    axes: ... (n n) -> ... (n n), ...
    dtype: [same, int32]
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3) + 6 * eye(3)", "randn(3, 3) + 6 * eye(3), upper=True"]
    verify_through: linalg_cholesky_ex(self + self.mH, upper=upper)[0]

  # The Hermitian matrix that has this lower triangle.
  - name: _mirrored_lower(Tensor self) -> Tensor
    forward: kernels.matrices.mirrored(self)
    self: tril(grad + grad.mH, -1) + diag_embed(diagonal(grad, 0, -2, -1).real)
    kind: linear
    axes: ... (n n)
    complex: true
    samples: ["randn(3, 3)"]

  # PyTorch differentiates L Lᴴ by all of L, but reads only one triangle. The two agree just where
  # the other triangle is zero, so anything else is an error here.
  - name: _lower_factor(Tensor self) -> Tensor
    forward: kernels.matrices.only_lower(self)
    self: grad
    result: self_t
    axes: ... (n n)
    complex: true
    samples: ["tril(randn(2, 3, 3))"]
    verify_through: _lower_factor(tril(self))

  - name: cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor
    doc: X with `A @ X = self`, where `input2` is the Cholesky factor of A.
    composite: |
      kernels.matrices.check(input2.shape, input2.dtype)
      return _cholesky_solve(self, _lower_factor(input2.mH if upper else input2))
    promote: same
    complex: true
    variants: [method, out]
    samples: ["randn(3, 2), randn(3, 3) + 4 * eye(3), True"]
    verify_through: cholesky_solve(self, triu(input2), upper)

  - name: _cholesky_solve(Tensor self, Tensor lower) -> Tensor
    forward: |
      half = kernels.triangular.solve(lower, self, False, False)
      return kernels.triangular.solve(lower.mT.conj(), half, True, False)
    self, lower: |
      back = _cholesky_solve(grad, lower)
      if not grad_input_mask[1]:
          return back, None
      return back, matmul(-back, matmul(result.mH, lower)) - matmul(result, matmul(back.mH, lower))
    result: _cholesky_solve(self_t, lower) - _cholesky_solve(matmul(lower_t, matmul(lower.mH, result)) + matmul(lower, matmul(lower_t.mH, result)), lower)
    factors: [self]
    layout: columns
    axes: ... (n) k, ... (n n) -> ... (n) k
    complex: true
    samples: ["randn(2, 3, 2), randn(3, 3) + 4 * eye(3)"]
    verify_through: _cholesky_solve(self, tril(lower))

  - name: cholesky_inverse(Tensor self, bool upper=False) -> Tensor
    doc: The inverse of the matrix whose Cholesky factor is `self`.
    composite: |
      kernels.matrices.check(self.shape, self.dtype)
      return cholesky_solve(eye(self.shape[-1], dtype=self.dtype), self, upper)
    complex: true
    variants: [method, out]
    samples: ["randn(2, 3, 3) + 4 * eye(3)"]
    verify_through: cholesky_inverse(tril(self))

  # For a square matrix, L⁻¹ Pᵀ dA U⁻¹ = L⁻¹ dL + dU U⁻¹, and the two terms share no element. The
  # rows or columns beyond the square are triangular solves with its factors.
  - name: linalg_lu_factor(Tensor self, *, bool pivot=True) -> (Tensor LU, Tensor pivots)
    doc: The factors of `self = P @ L @ U` packed in one matrix, and LAPACK's row exchanges.
    forward: |
      if not pivot:
          raise ValueError("LAPACK has no LU factorisation without pivoting")
      return kernels.triangular.lu_factor(self)
    self: |
      k = min(LU.shape[-2], LU.shape[-1])
      adjoint, corner = LU[..., :k, :k].mH, grad[..., :k, :k]
      right = _solve_triangular(adjoint, grad[..., :k, k:], True, True)
      below = _solve_triangular(adjoint.mH, grad[..., k:, :k].mH, True).mH
      for_lower = tril(corner - matmul(right, LU[..., :k, k:].mH), -1)
      for_upper = triu(corner - matmul(LU[..., k:, :k].mH, below))
      inner = tril(for_lower + matmul(triu(adjoint, 1), for_lower), -1)
      inner = inner + triu(matmul(for_upper, tril(adjoint)))
      inner = _solve_triangular(adjoint.mH, _solve_triangular(adjoint, inner, True, True).mH, True)
      whole = cat([inner.mH, below], -2) if LU.shape[-2] > k else cat([inner.mH, right], -1)
      return matmul(_permutation(pivots, LU.shape[-2], LU.dtype), whole)
    output_differentiability: [true, false]
    layout: [columns, rows]
    axes: ... (m n) -> ... (m n), ... (k)
    where: k = min(self.shape[-2:])
    dtype: [same, int32]
    complex: true
    variants: [out]
    samples: ["randn(2, 3, 3)", "randn(2, 4)", "randn(4, 2)"]

  - name: _permutation(Tensor self, int rows, ScalarType dtype) -> Tensor
    forward: kernels.triangular.permutation(self, rows, dtype)
    output_differentiability: [false]
    axes: ... (_) -> ... (rows rows)
    samples: ["tensor([[2, 2], [1, 3]]), 3, np.float64"]

  - name: linalg_lu(Tensor self, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)
    doc: The factors of `self = P @ L @ U`, with partial pivoting.
    composite: |
      packed, pivots = linalg_lu_factor(self, pivot=pivot)
      rows, k = self.shape[-2], min(self.shape[-2], self.shape[-1])
      lower = tril(packed[..., :k], -1) + eye(rows, dtype=self.dtype)[:, :k]
      return _permutation(pivots, rows, self.dtype), lower, triu(packed[..., :k, :])
    complex: true
    variants: [out]
    samples: ["randn(3, 2)"]

  - name: linalg_lu_solve(Tensor self, Tensor pivots, Tensor B, *, bool left=True, bool adjoint=False) -> Tensor
    doc: As `solve` with a matrix, or with its adjoint, from the results of `lu_factor`.
    composite: |
      sides = B if left or B.dim() < 2 else B.mH
      kernels.matrices.check_system(self.shape, self.dtype, sides.shape)
      if tuple(pivots.shape) != tuple(self.shape[:-1]):
          raise ValueError("expected one pivot for each row of the factors")
      order = _permutation(pivots, self.shape[-1], self.dtype)
      if adjoint == left:
          half = _solve_triangular(self.mH, sides, False)
          solution = matmul(order, _solve_triangular(self.mH, half, True, True))
      else:
          half = _solve_triangular(self, matmul(order.mT, sides), False, True)
          solution = _solve_triangular(self, half, True)
      return solution if left else solution.mH
    promote: same(self, B)
    complex: true
    variants: [out]
    samples:
      - randn(3, 3) + 4 * eye(3), tensor([2, 3, 3]), randn(3, 2)
      - randn(3, 3) + 4 * eye(3), tensor([2, 3, 3]), randn(2, 3), left=False

  - name: linalg_tensorinv(Tensor self, int ind=2) -> Tensor
    doc: The inverse under `tensordot` with `ind` dimensions.
    composite: |
      if not 0 < ind <= self.dim():
          raise ValueError("ind must be positive, and at most the number of dimensions")
      first, last = tuple(self.shape[:ind]), tuple(self.shape[ind:])
      return linalg_inv(self.reshape((math.prod(first), math.prod(last)))).reshape(last + first)
    complex: true
    variants: [out]
    samples: ["(randn(4, 4) + 5 * eye(4)).reshape(2, 2, 4)"]

  - name: linalg_tensorsolve(Tensor self, Tensor B, int[]? dims=None) -> Tensor
    doc: X with `tensordot(self, X, X.dim()) = B`, after `dims` of `self` have moved to the end.
    composite: |
      moved = self if dims is None else movedim(self, dims, tuple(range(-len(dims), 0)))
      shape = tuple(moved.shape[B.dim():])
      square = moved.reshape((B.numel(), math.prod(shape)))
      return linalg_solve(square, B.reshape(B.numel())).reshape(shape)
    complex: true
    variants: [out]
    samples: ["(randn(4, 4) + 5 * eye(4)).reshape(4, 2, 2), randn(4)"]

  - name: inverse(Tensor self) -> Tensor
    doc: Another name for `linalg.inv`.
    composite: linalg_inv(self)
    complex: true
    variants: [method, out]
    samples: ["randn(3, 3) + 4 * eye(3)"]

  - name: cholesky(Tensor self, bool upper=False) -> Tensor
    doc: Another name for `linalg.cholesky`.
    composite: linalg_cholesky(self, upper=upper)
    complex: true
    variants: [method, out]
    samples: ["randn(3, 3) + 6 * eye(3)"]
    verify_through: cholesky(self + self.mH)

  # SciPy's checks of an argument, as copies so that a compiled function keeps them.
  - name: _finite(Tensor self) -> Tensor
    forward: np.asarray_chkfinite(self)
    self: grad
    result: self_t
    axes: ...
    complex: true

  - name: _nonzero_diagonal(Tensor self) -> Tensor
    forward: kernels.matrices.nonzero_diagonal(self)
    self: grad
    result: self_t
    axes: ... (n n)
    complex: true
    samples: ["rand(2, 2)"]

special:
  - name: erf(Tensor self) -> Tensor
    doc: The error function.
    forward: kernels.special.erf(self)
    ufunc: sp.erf
    self: grad * exp(-self * self).conj() * (2 / math.sqrt(math.pi))
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: erfc(Tensor self) -> Tensor
    doc: "`1 - erf(self)`, accurate in the tail."
    forward: sp.erfc(self)
    self: grad * exp(-self * self).conj() * (-2 / math.sqrt(math.pi))
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  - name: erfinv(Tensor self) -> Tensor
    doc: The inverse of `erf`.
    forward: sp.erfinv(self)
    self: grad * exp(result * result) * (math.sqrt(math.pi) / 2)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]

  # `2 * self * result - 2 / sqrt(pi)` cancels for large arguments.
  - name: special_erfcx(Tensor self) -> Tensor
    doc: "`exp(self ** 2) * erfc(self)`, with no needless overflow."
    forward: sp.erfcx(self)
    self: |
      if self.is_complex():
          return grad * (2 * self * result - 2 / math.sqrt(math.pi)).conj()
      return grad * result * _erfcx_ratio(self, 1)
    kind: pointwise
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3)", "rand(3, low=2, high=9)"]

  # The derivative of erfcx of this order, over the one before.
  - name: _erfcx_ratio(Tensor self, int order) -> Tensor
    forward: kernels.special.erfcx_ratio(self, order)
    self: grad * result * (_erfcx_ratio(self, order + 1) - result)
    kind: pointwise
    samples: ["randn(2, 3), 1", "rand(3, low=2, high=9), 2"]

  - name: special_ndtr(Tensor self) -> Tensor
    doc: The standard normal distribution function.
    forward: sp.ndtr(self)
    self: grad * exp(-0.5 * self * self).conj() / math.sqrt(2 * math.pi)
    kind: pointwise
    promote: float
    complex: true
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: special_ndtri(Tensor self) -> Tensor
    doc: The inverse of `ndtr`.
    forward: sp.ndtri(self)
    self: grad * exp(0.5 * result * result) * math.sqrt(2 * math.pi)
    kind: pointwise
    promote: float
    variants: [out]

  - name: special_log_ndtr(Tensor self) -> Tensor
    doc: "`log(ndtr(self))`, accurate in both tails."
    forward: sp.log_ndtr(self)
    self: grad * _log_ndtr_slope(self)
    kind: pointwise
    promote: float
    variants: [out]
    samples: ["randn(2, 3)"]

  # The density over the distribution function, both of which underflow in the left tail.
  - name: _log_ndtr_slope(Tensor self) -> Tensor
    forward: math.sqrt(2 / math.pi) / sp.erfcx(self * -math.sqrt(0.5))
    self: grad * result * (_erfcx_ratio(self * -math.sqrt(0.5), 1) * math.sqrt(0.5))
    kind: pointwise
    samples: ["randn(2, 3)"]

  - name: special_entr(Tensor self) -> Tensor
    doc: "`-self * log(self)`, 0 at 0, and minus infinity below."
    forward: sp.entr(self)
    self: -grad * (1 + log(self))
    kind: pointwise
    promote: float
    variants: [out]

  - name: lgamma(Tensor self) -> Tensor
    doc: The logarithm of the magnitude of the gamma function.
    forward: kernels.gamma.lgamma(self)
    ufunc: sp.gammaln
    self: grad * digamma(self)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]

  - name: mvlgamma(Tensor self, int p) -> Tensor
    doc: The logarithm of the multivariate gamma function of dimension `p`.
    composite: |
      if p < 1:
          raise ValueError("p must be at least 1")
      total = lgamma(self) + p * (p - 1) / 4 * math.log(math.pi)
      for i in range(1, p):
          total = total + lgamma(self - i / 2)
      return total
    kind: pointwise
    promote: float
    variants: [method, inplace, out]
    samples: ["rand(2, 3, low=1.5, high=4), 3"]

  - name: digamma(Tensor self) -> Tensor
    doc: The derivative of `lgamma`.
    forward: sp.digamma(self)
    self: grad * polygamma(1, self.conj())
    kind: pointwise
    promote: float
    complex: true
    variants: [method, inplace, out]

  - name: polygamma(int n, Tensor self) -> Tensor
    doc: The `n`th derivative of `digamma`.
    forward: kernels.gamma.polygamma(n, self)
    self: grad * polygamma(n + 1, self.conj())
    kind: pointwise
    promote: float
    complex: true
    variants: [out]
    samples: ["0, rand(3)", "2, rand(3, low=0.5, high=4)", "1, rand(3, low=-2.7, high=-2.3)"]

  - name: polygamma.method(Tensor self, int n) -> Tensor
    doc: The `n`th derivative of `digamma`.
    composite: polygamma(n, self)
    kind: pointwise
    variants: [method, inplace]
    samples: ["rand(3), 1"]

  - name: igamma(Tensor self, Tensor other) -> Tensor
    doc: The regularised lower incomplete gamma function, of shape `self` at `other`.
    forward: sp.gammainc(self, other)
    self: grad * _igamma_derivative(self, other, 1)
    other: grad * _gamma_density(self, other, 0)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]
    samples: ["rand(4, low=0.5, high=5), rand(4, low=0.5, high=5)"]

  - name: igammac(Tensor self, Tensor other) -> Tensor
    doc: "`1 - igamma(self, other)`, accurate in the tail."
    forward: sp.gammaincc(self, other)
    self: -grad * _igamma_derivative(self, other, 1)
    other: -grad * _gamma_density(self, other, 0)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]
    samples: ["rand(4, low=0.5, high=5), rand(4, low=0.5, high=5)"]

  # In these two, `order` counts derivatives in the shape.
  - name: _igamma_derivative(Tensor self, Tensor other, int order) -> Tensor
    forward: kernels.gamma.lower_derivative(self, other, order)
    self: grad * _igamma_derivative(self, other, order + 1)
    other: grad * _gamma_density(self, other, order)
    kind: pointwise
    samples: ["rand(4, low=0.5, high=5), rand(4, low=0.5, high=5), 1"]

  # Near 0 its slope is a difference of two densities, which has the limit at 0 itself.
  - name: _gamma_density(Tensor self, Tensor other, int order) -> Tensor
    forward: kernels.gamma.density_derivative(self, other, order)
    self: grad * _gamma_density(self, other, order + 1)
    other: |
      slope = result * ((self - 1) / other - 1)
      if order > 0:
          slope = slope + order * _gamma_density(self, other, order - 1) / other
      return grad * where((other < 1) & (self > 0.5), _gamma_density(self - 1, other, order) - result, slope)
    kind: pointwise
    samples: ["rand(3), rand(3), 0", "rand(3, low=1, high=5), rand(3, low=1, high=5), 2"]

  - name: i0(Tensor self) -> Tensor
    doc: The modified Bessel function of the first kind, of order 0.
    forward: sp.i0(self)
    self: grad * special_i1(self)
    kind: pointwise
    promote: float
    variants: [method, inplace, out]
    samples: ["randn(2, 3)"]

  # `i0(self) - result / self` has no value at 0, and its derivatives cancel near it.
  - name: special_i1(Tensor self) -> Tensor
    doc: The modified Bessel function of the first kind, of order 1.
    forward: sp.i1(self)
    self: grad * (i0(self) / 2 + _bessel_iv(2.0, self) / 2)
    kind: pointwise
    promote: float
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: special_i0e(Tensor self) -> Tensor
    doc: "`exp(-abs(self)) * i0(self)`, with no needless overflow."
    forward: sp.i0e(self)
    # Near 0 its kink is left to `abs`, so that a smooth function of it gets its curvature there.
    composite: |
      near = abs(self) < 1
      x = where(near, self, 0)
      return where(near, i0(x) * exp(-abs(x)), _scaled_bessel_derivative(self, "ive", 0, 0))
    kind: pointwise
    promote: float
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: special_i1e(Tensor self) -> Tensor
    doc: "`exp(-abs(self)) * i1(self)`, with no needless overflow."
    forward: sp.i1e(self)
    composite: |
      near = abs(self) < 1
      x = where(near, self, 0)
      return where(near, special_i1(x) * exp(-abs(x)), _scaled_bessel_derivative(self, "ive", 1, 0))
    kind: pointwise
    promote: float
    variants: [out]
    samples: ["randn(2, 3)"]

  - name: _scaled_bessel_derivative(Tensor self, str family, int order, int times) -> Tensor
    forward: kernels.bessel.derivative(order, self, family, 0, times)
    self: grad * _scaled_bessel_derivative(self, family, order, times + 1)
    kind: pointwise
    samples: ["randn(2, 3), 'ive', 0, 1", "rand(3, low=-60, high=-20), 'ive', 1, 1", "rand(3, low=20, high=60), 'kve', 1, 1"]

views:
  - name: _slice(Tensor self, Index key) -> Tensor
    forward: kernels.indexing.view(self, key)
    self: _slice_backward(grad, self.shape, key)
    kind: [view, linear]
    axes: ... -> ...[key]
    complex: true
    samples: ["randn(3, 4), (1, slice(None, None, -2))", "randn(3), (2,)", "randn(2, 3), (None, ..., 0)"]

  - name: _slice_backward(Tensor self, int[] shape, Index key) -> Tensor
    forward: kernels.indexing.slice_backward(self, shape, key)
    patch: kernels.patches.Patch(kernels.indexing.add_slice, self, key)
    self: _slice(grad, key)
    kind: [linear, copy]
    axes: ...[key] -> shape=...
    fresh: true
    complex: true
    samples: ["randn(2), (3, 4), (1, slice(1, 3))"]

  - name: _slice_put(Tensor self, Index key, Tensor value) -> Tensor
    forward: kernels.indexing.slice_put(self, key, value)
    self: _slice_put(grad, key, zeros((), dtype=grad.dtype))
    value: _slice(grad, key)
    kind: [linear, copy]
    layout: first
    axes: ..., ...[key] -> ...
    dtype: self
    fresh: true
    complex: true
    samples: ["randn(3, 4), (slice(1, 3),), randn(4)", "randn(3), (1,), randn()"]

  - name: _cast(Tensor self, ScalarType dtype) -> Tensor
    forward: kernels.shapes.cast(self, dtype)
    self: grad
    factors: [self]
    kind: [pointwise, copy]
    promote: none
    fresh: true
    complex: true
    samples: ["randn(2, 3), np.float64", "randn(2, 3), np.complex128"]

  - name: clone(Tensor self) -> Tensor
    doc: A copy in row-major order, which stays in the graph.
    forward: kernels.buffers.copy(self)
    self: grad
    kind: [pointwise, linear, copy]
    layout: rows
    fresh: true
    complex: true

  - name: reshape(Tensor self, int[] shape) -> Tensor
    doc: The same elements in another shape, as a view where the layout allows. One size may be -1.
    forward: kernels.shapes.reshape(self, shape)
    self: reshape(grad, self.shape)
    kind: [view, linear]
    axes: reshape
    where: shape = kernels.shapes.inferred(self.shape, shape)
    complex: true
    variants: [method]
    samples: ["randn(2, 3), (3, -1)", "randn(), (1, 1)"]

  # Tensor.view adds the check that no copy was needed, which depends on strides.
  - name: view(Tensor self, int[] size) -> Tensor
    doc: The same memory in another shape.
    composite: reshape(self, size)
    samples: ["randn(2, 3), (6,)"]

  - name: expand(Tensor self, int[] size) -> Tensor
    doc: A view that repeats axes of size 1 and adds leading ones. A size of -1 keeps its axis.
    forward: kernels.shapes.expand(self, size)
    self: reshape(grad, self.shape) if grad.numel() == self.numel() else grad
    kind: [view, linear]
    axes: ... -> size=...
    where: size = kernels.shapes.expanded(self.shape, size)
    complex: true
    variants: [method]
    samples: ["randn(3, 1), (2, -1, 4)", "randn(3), (1, 3)"]

  - name: permute(Tensor self, int[] dims) -> Tensor
    doc: A view with the axes in this order.
    forward: self.transpose(dims)
    self: permute(grad, kernels.shapes.inverse_permutation(dims))
    kind: [view, linear]
    axes:
      - "*order@dims -> *order if dims"
      - "->"
    complex: true
    variants: [method]
    samples: ["randn(2, 3, 4), (1, -1, 0)"]

  - name: transpose(Tensor self, int dim0, int dim1) -> Tensor
    doc: A view with two axes swapped.
    forward: kernels.shapes.transpose(self, dim0, dim1)
    self: transpose(grad, dim0, dim1)
    kind: [view, linear]
    axes: ... a@dim0 b@dim1 -> ... b@dim0 a@dim1
    complex: true
    variants: [method]
    aliases: [swapaxes, swapdims]
    samples: ["randn(2, 3, 4), 0, -1"]

  - name: t(Tensor self) -> Tensor
    doc: The transpose of a matrix. A vector or a scalar stays as it is.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 0, 2)
      return transpose(self, 0, -1)
    variants: [method]

  - name: T(Tensor self) -> Tensor
    doc: A view with all axes reversed.
    composite: permute(self, tuple(range(self.ndim - 1, -1, -1)))

  - name: mT(Tensor self) -> Tensor
    doc: A view with the last two axes swapped.
    composite: transpose(self, -2 if self.ndim else 0, -1)

  - name: H(Tensor self) -> Tensor
    doc: The conjugate transpose of a matrix.
    composite: |
      kernels.shapes.require_ndim(self.ndim, 0, 2)
      return mH(self)
    complex: true

  - name: mH(Tensor self) -> Tensor
    doc: The conjugate transpose of each matrix in a batch.
    composite: conj(mT(self))
    complex: true

  - name: squeeze(Tensor self, int[]? dim=None) -> Tensor
    doc: A view without the axes of size 1, or without those among `dim`.
    forward: self.reshape(kernels.shapes.squeezed(self.shape, dim))
    self: reshape(grad, self.shape)
    kind: [view, linear]
    axes: reshape
    where: shape = kernels.shapes.squeezed(self.shape, dim)
    complex: true
    variants: [method]
    samples: ["randn(1, 3, 1)", "randn(1, 3, 1), -1"]

  - name: unsqueeze(Tensor self, int dim) -> Tensor
    doc: A view with a new axis of size 1.
    forward: self.reshape(kernels.shapes.unsqueezed(self.shape, dim))
    self: reshape(grad, self.shape)
    kind: [view, linear]
    axes: ... -> ... 1@dim
    complex: true
    variants: [method]
    samples: ["randn(2, 3), 1"]

  - name: flatten(Tensor self, int start_dim=0, int end_dim=-1) -> Tensor
    doc: The axes from `start_dim` to `end_dim` as one.
    forward: kernels.shapes.reshape(self, kernels.shapes.flattened(self.shape, start_dim, end_dim))
    self: reshape(grad, self.shape)
    kind: [view, linear]
    axes: reshape
    where: shape = kernels.shapes.flattened(self.shape, start_dim, end_dim)
    complex: true
    variants: [method]
    samples: ["randn(2, 3, 2), 1"]

  - name: select(Tensor self, int dim, int index) -> Tensor
    doc: The view at one position of an axis.
    composite: _slice(self, kernels.shapes.select_key(self.shape, dim, index))
    variants: [method]
    samples: ["randn(2, 3), 1, -1"]

  - name: narrow(Tensor self, int dim, int start, int length) -> Tensor
    doc: The view of `length` positions of an axis.
    composite: _slice(self, kernels.shapes.narrow_key(self.shape, dim, start, length))
    variants: [method]
    samples: ["randn(2, 4), 1, 1, 2"]

  - name: unbind(Tensor self, int dim=0) -> Tensor[]
    doc: The views at every position of an axis.
    composite: "[_slice(self, key) for key in kernels.shapes.unbind_keys(self.shape, dim)]"
    variants: [method]
    samples: ["randn(2, 3), 1"]

  - name: split_with_sizes(Tensor self, int[] split_sizes, int dim=0) -> Tensor[]
    doc: Consecutive views of these sizes along an axis.
    forward: kernels.shapes.split(self, split_sizes, dim)
    self: cat(grads, dim)
    kind: [view, linear]
    axes: ... (_@dim) -> ... (split_sizes@dim)
    complex: true
    variants: [method]
    samples: ["randn(2, 5), (1, 0, 4), 1"]

  - name: split.size(Tensor self, int split_size_or_sections, int dim=0) -> Tensor[]
    doc: Consecutive views of one size, the last perhaps smaller, or of a list of sizes.
    composite: split_with_sizes(self, kernels.shapes.split_sizes(self.shape, dim, split_size_or_sections), dim)
    samples: ["randn(5, 2), 2"]

  - name: split.sizes(Tensor self, int[] split_size_or_sections, int dim=0) -> Tensor[]
    doc: Consecutive views of these sizes.
    composite: split_with_sizes(self, split_size_or_sections, dim)
    samples: ["randn(5, 2), (2, 3)"]

  - name: chunk(Tensor self, int chunks, int dim=0) -> Tensor[]
    doc: At most `chunks` views of one size, the last perhaps smaller.
    composite: split_with_sizes(self, kernels.shapes.chunk_sizes(self.shape, dim, chunks), dim)
    variants: [method]
    samples: ["randn(5, 2), 3"]

  - name: cat(Tensor[] tensors, int dim=0) -> Tensor
    doc: Tensors joined along an axis that they have.
    forward: kernels.shapes.cat(tensors, dim)
    tensors: |
      shapes = to_args_sizes(tensors)
      parts = split_with_sizes(grad, kernels.shapes.cat_sizes(shapes, dim), dim)
      return [reshape(part, (0,)) if shape == (0,) else part for part, shape in zip(parts, shapes)]
    kind: [linear, copy]
    promote: common
    layout: channels
    axes: ...? (_@dim) -> shape=...? (_@dim)
    where: shape = kernels.shapes.joined([x.shape for x in tensors], dim)
    fresh: true
    complex: true
    variants: [out]
    aliases: [concat, concatenate]
    samples: ["[randn(2, 1), randn(2, 3)], 1", "[randn(0), randn(2, 3)], -1"]

  - name: stack(Tensor[] tensors, int dim=0) -> Tensor
    doc: Tensors of one shape, joined along a new axis.
    forward: kernels.shapes.stack(tensors, dim)
    tensors: unbind(grad, dim)
    kind: [linear, copy]
    promote: common
    axes: ... -> ... (count@dim)
    where: count = len(tensors)
    fresh: true
    complex: true
    variants: [out]
    samples: ["[randn(2, 3), randn(2, 3)], -1", "[randn(), randn(), randn()]"]

nn_activations:
  - name: leaky_relu(Tensor self, float negative_slope=0.01) -> Tensor
    doc: x where it is positive, and `negative_slope * x` elsewhere.
    forward: kernels.activations.leaky_scale(self, self, negative_slope)
    composite: where(self > 0, self, self * negative_slope)
    self: _leaky_relu_backward(grad, self, negative_slope)
    kind: pointwise
    switch: kink
    variants: [inplace]
    promote: float
    samples: ["randn(2, 3), 0.2", "randn(2, 3), -3.0"]

  - name: _leaky_relu_backward(Tensor grad_output, Tensor self, float negative_slope) -> Tensor
    forward: kernels.activations.leaky_scale(grad_output, self, negative_slope)
    composite: where(self > 0, grad_output, grad_output * negative_slope)
    grad_output: _leaky_relu_backward(grad, self, negative_slope)
    self: zeros_like(grad)
    factors: [grad_output]
    kind: pointwise
    samples: ["rand(2, 3), randn(2, 3), 0.2"]

  - name: _hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val) -> Tensor
    forward: kernels.selection.where((self <= min_val) | (self >= max_val), 0, grad_output)
    grad_output: _hardtanh_backward(grad, self, min_val, max_val)
    self: zeros_like(grad)
    factors: [grad_output]
    kind: pointwise
    samples: ["rand(2, 3), randn(2, 3), -0.5, 0.5"]

  - name: _prelu(Tensor self, Tensor weight) -> Tensor
    forward: np.where(self > 0, self, self * weight)
    self: where(self > 0, grad, grad * weight)
    weight: where(self > 0, 0, grad * self)
    kind: pointwise
    samples: ["randn(2, 3), rand(3)"]

  - name: hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor
    doc: x clamped to an interval. The slope on its bounds is 0.
    forward: np.clip(self, min_val, max_val)
    self: _hardtanh_backward(grad, self, min_val, max_val)
    kind: [pointwise, selection]
    switch: kink
    variants: [inplace]
    samples: ["randn(2, 3)"]

  - name: hardsigmoid(Tensor self) -> Tensor
    doc: x / 6 + 1 / 2, clamped to [0, 1].
    forward: np.clip(self + 3, 0, 6) / 6
    self: _let_through(grad / 6, abs(self) < 3, self)
    kind: pointwise
    variants: [inplace]
    promote: float
    samples: ["rand(2, 3, low=-5, high=5)"]

  - name: hardswish(Tensor self) -> Tensor
    doc: x hardsigmoid(x).
    forward: self * (np.clip(self + 3, 0, 6) / 6)
    self: where(self <= -3, 0, where(self < 3, grad * (self / 3 + 0.5), grad))
    kind: pointwise
    variants: [inplace]
    promote: float
    samples: ["rand(2, 3, low=-5, high=5)"]

  - name: elu(Tensor self, float alpha=1.0, float scale=1.0, float input_scale=1.0) -> Tensor
    doc: "`scale` times: x where it is positive, and alpha (exp(input_scale x) - 1) elsewhere."
    forward: scale * (np.maximum(self, 0) + alpha * np.expm1(input_scale * np.minimum(self, 0)))
    # Clamped, so that the branch not taken cannot overflow into a higher derivative.
    self: grad * where(self > 0, scale, scale * alpha * input_scale * exp(input_scale * clamp_max(self, 0)))
    kind: pointwise
    variants: [inplace]
    promote: float
    samples: ["randn(2, 3), 1.5, 1.1, 0.7"]

  # The slope is handed to backward, whose composite does not take it for a constant.
  - name: _gelu(Tensor self) -> (Tensor output, Tensor slope)
    forward: kernels.activations.gelu(self)
    self: _gelu_backward(grad, self, slope)
    result: _gelu_backward(self_t, self, slope)
    output_differentiability: [true, false]
    kind: pointwise
    promote: float
    samples: ["randn(2, 3)"]

  - name: _gelu_backward(Tensor grad_output, Tensor self, Tensor slope) -> Tensor
    forward: kernels.activations.scale(grad_output, slope)
    composite: grad_output * (0.5 * erfc(-self / math.sqrt(2)) + self * exp(-0.5 * self * self) / math.sqrt(2 * math.pi))
    factors: [grad_output]
    kind: pointwise
    verify_through: _gelu_backward(grad_output, self, _gelu(self)[1])
    samples: ["randn(3), tensor([-1.5, 0.2, 2.0]), _gelu(tensor([-1.5, 0.2, 2.0]))[1]"]

  - name: _gelu_tanh(Tensor self) -> Tensor
    forward: kernels.activations.gelu_tanh(self)
    composite: self * sigmoid(math.sqrt(8 / math.pi) * self * (1 + 0.044715 * self * self))
    self: _gelu_tanh_backward(grad, self)
    kind: pointwise
    promote: float
    samples: ["randn(2, 3)"]

  - name: _gelu_tanh_backward(Tensor grad_output, Tensor self) -> Tensor
    forward: kernels.activations.gelu_tanh_backward(grad_output, self)
    composite: |
      x = clamp(self, -30, 30)
      linear_term = math.sqrt(8 / math.pi) * x
      cubic_term = 0.044715 * linear_term * x * x
      u = linear_term + cubic_term
      return grad_output * sigmoid(u) * (1 + sigmoid(-u) * (linear_term + 3 * cubic_term))
    factors: [grad_output]
    kind: pointwise

  - name: silu(Tensor self) -> Tensor
    doc: x sigmoid(x).
    forward: kernels.activations.silu(self)
    composite: self * sigmoid(self)
    self: _silu_backward(grad, self)
    kind: pointwise
    variants: [inplace]
    promote: float
    samples: ["randn(2, 3)"]

  - name: _silu_backward(Tensor grad_output, Tensor self) -> Tensor
    forward: kernels.activations.silu_backward(grad_output, self)
    composite: grad_output * sigmoid(self) * (1 + self * sigmoid(-self))
    factors: [grad_output]
    kind: pointwise

  - name: softplus(Tensor self, float beta=1.0, float threshold=20.0) -> Tensor
    doc: log(1 + exp(beta x)) / beta, and x itself where beta x exceeds `threshold`.
    forward: |
      z = self * beta
      return np.where(z > threshold, self, (np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))) / beta)
    self: where(self * beta > threshold, grad, grad * sigmoid(self * beta))
    kind: pointwise
    promote: float
    samples: ["randn(2, 3), 2.0, 3.0"]

  - name: log_sigmoid(Tensor self) -> Tensor
    doc: log(sigmoid(x)), accurate at both ends.
    forward: np.minimum(self, 0) - np.log1p(np.exp(-np.abs(self)))
    ufunc: sp.log_expit
    self: grad * sigmoid(-self)
    kind: pointwise
    promote: float
    samples: ["randn(2, 3)"]

  - name: softsign(Tensor self) -> Tensor
    doc: x / (1 + |x|).
    forward: self / (1 + np.abs(self))
    self: |
      size = 1 + abs(self)
      if self.is_complex():
          return (grad - _unit(self) * (grad * self.conj()).real / size) / size
      return grad / size / size
    kind: pointwise
    promote: float
    complex: true
    samples: ["randn(2, 3)"]

  # The slopes of its two terms cancel near 0.
  - name: _tanhshrink(Tensor self) -> Tensor
    forward: self - np.tanh(self)
    self: grad * square(tanh(self.conj()))
    kind: pointwise
    promote: float
    complex: true
    samples: ["randn(2, 3)"]

  # One byte for each element is all that it saves.
  - name: _dropout(Tensor self, Tensor kept, float scale) -> Tensor
    forward: kernels.activations.dropout(self, kept, scale)
    composite: self * kept * scale
    self: _dropout(grad, kept, scale)
    kept: non_differentiable
    factors: [self]
    kind: pointwise
    variants: [inplace]
    samples: ["rand(2, 3), mask(2, 3), 2.0"]

nn_convolution:
  # A convolution is linear in its input and in its weight. Its two transposes close the family.
  - name: _convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups) -> Tensor
    forward: kernels.convolution.convolution(input, weight, bias, stride, padding, dilation, groups)
    input: _convolution_transposed(grad, weight.conj(), input.shape[2:], stride, padding, dilation, groups)
    weight: _convolution_weight(grad, input.conj(), weight.shape[2:], stride, padding, dilation, groups)
    bias: grad.sum([0, *range(2, grad.dim())])
    result: >-
      _convolution(input_t, weight, None, stride, padding, dilation, groups)
      + _convolution(input, weight_t, None, stride, padding, dilation, groups)
      + reshape(bias_t, [-1] + [1] * (input.dim() - 2))
    layout: channels
    axes: n (_ *_), (o _ *_), (*_) -> n (o *windows)
    where: windows = kernels.windows.output_size(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    complex: true
    samples:
      - rand(2, 4, 5), rand(2, 2, 2), rand(2), [2], [1], [2], 2
      - rand(1, 2, 3, 3), rand(2, 2, 2, 2), None, [1, 1], [0, 1], [1, 1], 1

  - name: _convolution_transposed(Tensor input, Tensor weight, int[] size, int[] stride, int[] padding, int[] dilation, int groups) -> Tensor
    forward: kernels.convolution.input_gradient(input, weight, size, stride, padding, dilation, groups)
    input: _convolution(grad, weight.conj(), None, stride, padding, dilation, groups)
    weight: _convolution_weight(input.conj(), grad, weight.shape[2:], stride, padding, dilation, groups)
    factors: [input, weight]
    layout: channels
    axes: n (*_), (*_) -> n (c *size)
    where: c = weight.shape[1] * groups
    complex: true
    samples: ["rand(2, 2, 3), rand(2, 2, 2), [5], [2], [1], [2], 2"]

  - name: _convolution_weight(Tensor grad_output, Tensor input, int[] kernel_size, int[] stride, int[] padding, int[] dilation, int groups) -> Tensor
    forward: kernels.convolution.weight_gradient(grad_output, input, kernel_size, stride, padding, dilation, groups)
    grad_output: _convolution(input.conj(), grad, None, stride, padding, dilation, groups)
    input: _convolution_transposed(grad_output.conj(), grad, input.shape[2:], stride, padding, dilation, groups)
    factors: [grad_output, input]
    axes: n (o *_), n (*_) -> (o c *kernel_size)
    where: c = input.shape[1] // groups
    combine: sum
    complex: true
    samples: ["rand(2, 2, 3), rand(2, 4, 5), [2], [2], [1], [2], 2"]

  - name: _im2col(Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> Tensor
    forward: kernels.convolution.unfold(self, kernel_size, stride, padding, dilation)
    self: _col2im(grad, self.shape[2:], kernel_size, stride, padding, dilation)
    kind: linear
    axes: n (*_) -> n (rows count)
    where: |
      rows = self.shape[1] * math.prod(kernel_size)
      count = math.prod(kernels.windows.output_size(self.shape[2:], kernel_size, stride, padding, dilation))
    complex: true
    samples: ["rand(1, 2, 3, 4), [2, 2], [1, 2], [1, 0], [1, 1]"]

  - name: _col2im(Tensor self, int[] size, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> Tensor
    forward: kernels.convolution.fold(self, size, kernel_size, stride, padding, dilation)
    self: _im2col(grad, kernel_size, stride, padding, dilation)
    kind: linear
    axes: n (*_) -> n (c *size)
    where: c = self.shape[1] // math.prod(kernel_size)
    complex: true
    samples: ["rand(1, 4, 8), [3, 4], [2, 2], [1, 2], [1, 0], [1, 1]"]

nn_layers:
  - name: linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor
    doc: "`input @ weight.T + bias`, for a matrix `weight` and a vector `bias`."
    forward: kernels.dense.linear(input, weight, bias)
    input: _project(grad, weight.conj())
    weight: _outer_sum(grad, input.conj())
    bias: _row_sum(grad)
    result: linear(input_t, weight) + linear(input, weight_t) + bias_t
    axes:
      - ... k, n k, n -> ... n
      - ... k, n k, (1) -> ... n
    combine: sum + bias
    complex: true
    samples: ["randn(2, 2, 3), randn(4, 3), randn(4)", "randn(3), randn(2, 3)"]

  - name: _project(Tensor self, Tensor matrix) -> Tensor
    forward: kernels.dense.project(self, matrix)
    composite: self @ matrix
    factors: [self, matrix]
    axes: ... k, k n -> ... n
    combine: sum
    complex: true
    samples: ["randn(2, 2, 3), randn(3, 4)"]

  - name: _outer_sum(Tensor self, Tensor other) -> Tensor
    forward: kernels.dense.outer_sum(self, other)
    composite: |
      rows = math.prod(self.shape[:-1])
      return self.reshape([rows, self.size(-1)]).mT @ other.reshape([rows, other.size(-1)])
    factors: [self, other]
    axes: ... a, ... b -> a b
    combine: sum
    complex: true
    samples: ["randn(2, 2, 3), randn(2, 2, 4)"]

  - name: _row_sum(Tensor self) -> Tensor
    forward: kernels.dense.row_sum(self)
    composite: self.sum_to_size(self.shape[-1:])
    factors: [self]
    axes: ... a -> a
    combine: sum(self)
    complex: true
    samples: ["randn(2, 2, 3)"]

  - name: embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False) -> Tensor
    doc: The rows of `weight` at `indices`. Row `padding_idx` gets no gradient.
    forward: kernels.embedding.embedding(weight, indices)
    weight: |
      rows = grad if padding_idx < 0 else where((indices == padding_idx).unsqueeze(-1), 0, grad)
      if scale_grad_by_freq:
          counts = _add_rows(ones([*indices.shape, 1], dtype=grad.dtype), indices, weight.size(0))
          rows = rows / embedding(counts, indices)
      return _add_rows(rows, indices, weight.size(0))
    indices: non_differentiable
    factors: [weight]
    axes: (_) d, ... -> ... d
    complex: true
    sharding: embedding
    samples: ["rand(4, 3), tensor([[2, 0], [2, 3]])"]

  - name: _add_rows(Tensor self, Tensor indices, int count) -> Tensor
    forward: kernels.embedding.embedding_backward(self, indices, count)
    self: embedding(grad, indices)
    indices: non_differentiable
    complex: true
    kind: linear
    axes: ... d, ... -> (count) d
    combine: sum
    patch: kernels.patches.Patch(kernels.embedding.add_rows, self, indices)
    samples: ["rand(3, 2), tensor([2, 0, 2]), 4"]

  - name: _bag_numbers(Tensor offsets, int count) -> Tensor
    forward: kernels.embedding.bag_numbers(offsets, count)
    output_differentiability: [false]
    axes: (_) -> (count)
    dtype: int64
    samples: ["tensor([0, 2]), 5"]

  - name: _bag_argmax(Tensor rows, Tensor bags, int count) -> Tensor
    forward: kernels.embedding.bag_argmax(rows, bags, count)
    output_differentiability: [false]
    axes: (n) d, (n) -> (count) d
    dtype: int64
    samples: ["rand(3, 2), tensor([0, 0, 2]), 3"]

  - name: _attention(Tensor query, Tensor key, Tensor value, Tensor? mask, bool causal, float scale) -> (Tensor output, Tensor kept)
    forward: kernels.attention.attention(query, key, value, mask, causal, scale)
    query, key, value: _attention_backward(grad, query, key, value, mask, kept, causal, scale)
    mask: _softmax_backward(grad @ value.mT, _attention_weights(query, key, mask, causal, scale), -1)
    output_differentiability: [true, false]
    axes:
      - ... (q d), ... (k d), ... (k e), ... (_ _) -> ... (q e), ~
      - (*_) -> shape=(*_), ~
    where: shape = (*query.shape[:-1], value.shape[-1])
    samples:
      - rand(1, 3, 2), rand(1, 3, 2), rand(1, 3, 2), None, True, 0.7
      - rand(2, 2, 2), rand(2, 3, 2), rand(2, 3, 1), rand(2, 3), False, 0.7

  - name: _attention_backward(Tensor grad_output, Tensor query, Tensor key, Tensor value, Tensor? mask, Tensor kept, bool causal, float scale) -> (Tensor, Tensor, Tensor)
    forward: kernels.attention.attention_backward(grad_output, query, key, value, mask, kept, causal, scale)
    composite: |
      weights = _attention_weights(query, key, mask, causal, scale)
      scores = _softmax_backward(grad_output @ value.mT, weights, -1) * scale
      return scores @ key, scores.mT @ query, weights.mT @ grad_output
    factors: [grad_output]
    axes: (*_) -> query=(*_), key=(*_), value=(*_)
    verify_through: _attention_backward(grad_output, query, key, value, mask, _attention(query, key, value, mask, causal, scale)[1], causal, scale)
    samples:
      - randn(1, 3, 2), randn(1, 3, 2), randn(1, 3, 2), randn(1, 3, 2), None, zeros([0]), True, 0.7
      - randn(1, 4, 1), randn(1, 4, 1), randn(1, 4, 1), randn(1, 4, 1), randn(4, 4), zeros([0]), False, 0.7

  - name: _attention_weights(Tensor query, Tensor key, Tensor? mask, bool causal, float scale) -> Tensor
    forward: kernels.attention.attention_weights(query, key, mask, causal, scale)
    query: _softmax_backward(grad, result, -1) @ key * scale
    key: _softmax_backward(grad, result, -1).mT @ query * scale
    mask: _softmax_backward(grad, result, -1)
    axes:
      - ... (q d), ... (k d), ... (_ _) -> ... (q k)
      - (*_) -> shape=(*_)
    where: shape = (*query.shape[:-1], key.shape[-2])
    samples: ["rand(2, 2, 2), rand(2, 3, 2), rand(2, 3), True, 0.7"]

nn_losses:
  - name: _cross_entropy(Tensor self, Tensor target, int ignore_index, str reduction) -> (Tensor loss, Tensor slopes)
    forward: kernels.losses.cross_entropy(self, target, ignore_index, reduction)
    self: _cross_entropy_backward(grad, self, target, slopes, ignore_index, reduction)
    target: non_differentiable
    result: |
      terms = self_t * _cross_entropy_backward(ones_like(loss), self, target, slopes, ignore_index, reduction)
      rows = where(target == ignore_index, 0, terms.sum(1))
      return rows if reduction == "none" else rows.sum()
    output_differentiability: [true, false]
    axes:
      - n (_), n -> n, ~ if each
      - (n _), (n) -> , ~
    where: each = reduction == "none"
    sharding: cross_entropy
    samples:
      - rand(3, 4), tensor([2, 0, 3]), -100, "mean"
      - rand(3, 4), tensor([2, 0, 3]), 2, "none"

  - name: _cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, Tensor slopes, int ignore_index, str reduction) -> Tensor
    forward: kernels.losses.cross_entropy_backward(grad_output, self, target, slopes, ignore_index, reduction)
    composite: |
      counted = target != ignore_index
      share = where(counted, grad_output / counted.sum() if reduction == "mean" else grad_output, 0)
      log_p = log_softmax(where(counted.unsqueeze(1), self, 0), 1)
      return _log_softmax_backward(_spread_labels(-share, target, self.size(1), ignore_index), log_p, 1)
    factors: [grad_output]
    axes: (*_) -> self=(*_)
    verify_through: _cross_entropy_backward(grad_output, self, target, _cross_entropy(self, target, ignore_index, reduction)[1], ignore_index, reduction)
    samples:
      - randn(), randn(3, 4), tensor([2, 0, 3]), zeros([0]), 0, "mean"
      - randn(3), randn(3, 4), tensor([2, 0, 3]), zeros([0]), -100, "none"

  - name: _pick_labels(Tensor self, Tensor target, int ignore_index) -> Tensor
    forward: kernels.losses.pick_labels(self, target, ignore_index)
    composite: |
      skipped = target == ignore_index
      picked = gather(self, 1, masked_fill(target.to(np.int64), skipped, 0)[:, None])
      return masked_fill(picked[:, 0], skipped, 0)
    self: _spread_labels(grad, target, self.size(1), ignore_index)
    target: non_differentiable
    kind: linear
    axes: n (_), n -> n
    samples: ["rand(3, 4), tensor([2, 0, 3]), 0"]

  - name: _spread_labels(Tensor self, Tensor target, int classes, int ignore_index) -> Tensor
    forward: kernels.losses.spread_labels(self, target, classes, ignore_index)
    composite: |
      columns = masked_fill(target.to(np.int64), target == ignore_index, -1)
      return where(columns[:, None] == arange(classes), self[:, None], 0)
    self: _pick_labels(grad, target, ignore_index)
    target: non_differentiable
    kind: linear
    axes: n, n -> n (classes)
    samples: ["rand(3), tensor([2, 0, 3]), 4, 0"]

  - name: _binary_cross_entropy(Tensor self, Tensor target) -> Tensor
    forward: kernels.losses.binary_cross_entropy(self, target)
    # A certain and wrong prediction has a large, finite slope, as in PyTorch, so that training can leave it.
    self: |
      rest = 1 - self
      return grad * ((1 - target) / where(rest == 0, 1e-12, rest) - target / where(self < 1e-37, 1e-12, self))
    target: grad * (clamp_min(log1p(-self), -100) - clamp_min(log(self), -100))
    kind: pointwise

  - name: _logistic_loss(Tensor self, Tensor target) -> Tensor
    forward: np.maximum(self, 0) - self * target + np.log1p(np.exp(-np.abs(self)))
    # This is sigmoid(self) - target, without its cancellation for a confident, right prediction.
    self: grad * ((1 - target) * sigmoid(self) - target * sigmoid(-self))
    target: -grad * self
    kind: pointwise
    promote: float
    samples: ["randn(2, 3), rand(2, 3)"]

  - name: _huber(Tensor self, float delta) -> Tensor
    forward: |
      slope = np.clip(self, -delta, delta)
      return slope * (self - 0.5 * slope)
    self: grad * clamp(self, -delta, delta)
    kind: pointwise
    promote: float
    samples: ["randn(2, 3), 0.7"]

  - name: _floored_variance(Tensor self, float eps) -> Tensor
    forward: kernels.losses.floored_variance(self, eps)
    self: grad
    kind: pointwise
    samples: ["rand(2, 3), 1e-6"]

  - name: _ctc_states(Tensor targets, Tensor input_lengths, Tensor target_lengths, int[] size, int blank) -> Tensor
    forward: kernels.losses.ctc_states(targets, input_lengths, target_lengths, size, blank)
    output_differentiability: [false]
    axes: (*_), (n), (n) -> (n ?)
    dtype: int64
    samples: ["tensor([[1, 2]]), tensor([4]), tensor([2]), [4, 1, 3], 0"]

  - name: one_hot(Tensor self, int num_classes=-1) -> Tensor
    doc: A new last axis that is 1 at each label and 0 elsewhere.
    forward: kernels.losses.one_hot(self, num_classes)
    output_differentiability: [false]
    axes:
      - (*s) -> (*s ?) if counts
      - ... -> ... (num_classes)
    where: counts = num_classes == -1
    dtype: int64
    samples: ["tensor([2, 0, 3]), 4"]

nn_normalization:
  # The statistics are handed to backward, whose composite does not take them for constants.
  - name: _standardize(Tensor self, Tensor? weight, Tensor? bias, int[] dims, float eps, bool center) -> (Tensor output, Tensor average, Tensor variance)
    forward: kernels.normalization.standardize(self, weight, bias, dims, eps, center)
    composite: |
      centre = self.mean(dims, True)
      deviation = self - centre if center else self
      spread = square(deviation).mean(dims, True)
      unit = deviation * rsqrt(spread + eps)
      scaled = unit if weight is None else unit * weight
      return scaled if bias is None else scaled + bias, centre if center else zeros_like(spread), spread
    self, weight: _standardize_backward(grad, self, weight, average, variance, dims, eps, center)
    bias: grad.sum_to_size(bias.shape)
    result: |
      # The Jacobian of the standard values is symmetric.
      moved = _standardize_backward(self_t, self, None, average, variance, dims, eps, center)[0]
      if weight is None:
          return moved + bias_t
      return moved * weight + _standardize(self, None, None, dims, eps, center)[0] * weight_t + bias_t
    output_differentiability: [true, false, false]
    axes: ... (*r@dims) -> self=... (*r@dims), ... 1@dims, ... 1@dims
    where: statistic = np.promote_types(self.dtype, np.float32)
    dtype: [same, statistic, statistic]
    samples:
      - rand(2, 4), rand(4), rand(4), [1], 1e-5, True
      - rand(3, 2, 2), rand(2, 1), None, [0, 2], 1e-5, True
      - rand(2, 4), None, None, [1], 1e-5, False

  - name: _standardize_backward(Tensor grad_output, Tensor self, Tensor? weight, Tensor average, Tensor variance, int[] dims, float eps, bool center) -> (Tensor, Tensor)
    forward: kernels.normalization.standardize_backward(grad_output, self, weight, average, variance, dims, eps, center)
    composite: |
      deviation = self - self.mean(dims, True) if center else self
      scale = rsqrt(square(deviation).mean(dims, True) + eps)
      unit = deviation * scale
      grad_unit = grad_output if weight is None else grad_output * weight
      residual = grad_unit - unit * (grad_unit * unit).mean(dims, True)
      if center:
          residual = residual - grad_unit.mean(dims, True)
      if weight is None:
          return residual * scale, zeros([0], dtype=self.dtype)
      return residual * scale, (grad_output * unit).sum_to_size(weight.shape)
    factors: [grad_output]
    axes: (*_) -> self=(*_), shape=(*_)
    where: shape = (0,) if weight is None else weight.shape
    verify_through: |
      _, mean, mean_square = _standardize(self, weight, None, dims, eps, center)
      return _standardize_backward(grad_output, self, weight, mean, mean_square, dims, eps, center)
    samples:
      - randn(1, 4), tensor([[0.0, 1.0, 5.0, 2.0]]), randn(4), tensor([[2.0]]), tensor([[3.5]]), [1], 1e-5, True
      - randn(3), tensor([-1.0, 2.0, 2.0]), None, tensor([0.0]), tensor([3.0]), [0], 1e-5, False

nn_pooling:
  - name: _max_pool(Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode) -> (Tensor output, Tensor choice)
    forward: kernels.pooling.max_pool(self, kernel_size, stride, padding, dilation, ceil_mode)
    self: _spread_chosen(grad, choice, self.shape[-len(kernel_size):], kernel_size, stride, padding, dilation)
    result: _pick_chosen(self_t, choice, kernel_size, stride, padding, dilation)
    output_differentiability: [true, false]
    layout: channels
    axes: ... (*size) -> ... (*windows)
    where: |
      size = self.shape[-len(kernel_size):]
      windows = kernels.windows.output_size(size, kernel_size, stride, padding, dilation, ceil_mode)
      choice = kernels.pooling.counter_for(math.prod(kernel_size))
    dtype: [same, choice]
    samples: ["rand(2, 4, 5), [2, 3], [1, 2], [1, 1], [2, 1], True"]

  - name: _spread_chosen(Tensor self, Tensor choice, int[] size, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> Tensor
    forward: kernels.pooling.spread_chosen(self, choice, size, kernel_size, stride, padding, dilation)
    self: _pick_chosen(grad, choice, kernel_size, stride, padding, dilation)
    choice: non_differentiable
    kind: linear
    axes: ... (*windows) -> ... (*size)
    where: windows = choice.shape[-len(kernel_size):]
    samples: ["rand(1, 3), tensor([[0, 1, 1]], dtype=np.uint8), [4], [2], [1], [0], [1]"]

  - name: _pick_chosen(Tensor self, Tensor choice, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> Tensor
    forward: kernels.pooling.pick_chosen(self, choice, kernel_size, stride, padding, dilation)
    self: _spread_chosen(grad, choice, self.shape[-len(kernel_size):], kernel_size, stride, padding, dilation)
    choice: non_differentiable
    kind: linear
    axes: ... (*size), ... (*windows) -> ... (*windows)
    where: |
      size = self.shape[-len(kernel_size):]
      windows = choice.shape[-len(kernel_size):]
    samples: ["rand(1, 4), tensor([[0, 1, 1]]), [2], [1], [0], [1]"]

  - name: _chosen_indices(Tensor choice, int[] size, int[] kernel_size, int[] stride, int[] padding, int[] dilation) -> Tensor
    forward: kernels.pooling.chosen_indices(choice, size, kernel_size, stride, padding, dilation)
    output_differentiability: [false]
    layout: channels
    axes: ... (*windows)
    where: windows = choice.shape[-len(kernel_size):]
    dtype: int64
    samples: ["tensor([[0, 1, 1]]), [4], [2], [1], [0], [1]"]

  - name: _adaptive_max_indices(Tensor self, int[] output_size) -> Tensor
    forward: kernels.pooling.adaptive_max_indices(self, output_size)
    output_differentiability: [false]
    axes: ... (*size) -> ... (*output_size)
    where: size = self.shape[-len(output_size):]
    dtype: int64
    samples: ["rand(2, 5), [3]"]

  - name: _avg_pool(Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, int? divisor) -> Tensor
    forward: kernels.pooling.avg_pool(self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor)
    self: _avg_pool_backward(grad, self.shape[-len(kernel_size):], kernel_size, stride, padding, ceil_mode, count_include_pad, divisor)
    kind: linear
    layout: channels
    axes: ... (*size) -> ... (*windows)
    where: |
      size = self.shape[-len(kernel_size):]
      windows = kernels.windows.output_size(size, kernel_size, stride, padding, (1,) * len(size), ceil_mode)
    samples: ["rand(2, 4, 5), [2, 3], [1, 2], [1, 1], True, False, None"]

  - name: _avg_pool_backward(Tensor grad_output, int[] size, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, int? divisor) -> Tensor
    forward: kernels.pooling.avg_pool_backward(grad_output, size, kernel_size, stride, padding, count_include_pad, divisor)
    grad_output: _avg_pool(grad, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor)
    kind: linear
    axes: ... (*windows) -> ... (*size)
    where: windows = grad_output.shape[-len(size):]
    samples: ["rand(2, 3), [5], [3], [2], [1], False, True, None"]

  - name: _resample(Tensor self, int dim, int source, int target, str mode, float step, bool align_corners, bool antialias, bool transposed) -> Tensor
    forward: kernels.resampling.resample(self, dim, source, target, mode, step, align_corners, antialias, transposed)
    self: _resample(grad, dim, source, target, mode, step, align_corners, antialias, not transposed)
    kind: linear
    layout: channels
    axes: ... (_@dim) -> ... (n@dim)
    where: n = source if transposed else target
    samples:
      - rand(2, 3), 1, 3, 5, "cubic", 0.6, False, False, False
      - rand(2, 3), 1, 3, 5, "nearest", 0.6, False, False, False

  - name: _constant_pad(Tensor self, int[] widths, Scalar value) -> Tensor
    forward: kernels.padding.constant_pad(self, widths, value)
    self: _constant_pad(grad, [-width for width in widths], 0)
    result: _constant_pad(self_t, widths, 0)
    layout: channels
    axes: ... (*before) -> ... (*after)
    where: |
      before = self.shape[len(self.shape) - len(widths) // 2:]
      after = [n + sum(widths[2 * at : 2 * at + 2]) for at, n in enumerate(before[::-1])][::-1]
    complex: true
    samples: ["rand(2, 3), [2, -1, 0, 1], 0.5"]

nn_recurrent:
  # Arrays are (time, batch, features), and `gates` is the input's share of each gate, which the weight
  # `entering` gives. `kept` holds what the gates came to, for the backward's kernel. Its composite
  # finds them again, to be differentiated.
  - name: _lstm(Tensor input, Tensor hidden, Tensor cell, Tensor entering, Tensor weight, Tensor? bias) -> (Tensor hiddens, Tensor cells, Tensor kept)
    forward: kernels.recurrent.lstm(input, hidden, cell, entering, weight, bias)
    composite: |
      h, c, gates = hidden, cell, linear(input, entering, bias)
      hs, cs, opened = [], [], []
      for t in range(gates.size(0)):
          admit, forget, candidate, emit = _lstm_gates(gates[t], h, weight)
          c = forget * c + admit * candidate
          h = tanh(c) * emit
          hs.append(h)
          cs.append(c)
          opened.append(stack([admit, forget, candidate, emit]))
      return stack(hs), stack(cs), stack(opened).detach()
    input, hidden, cell, entering, weight, bias: |
      to_gates, to_hidden, to_cell = _lstm_backward(grads[0], grads[1], input, hidden, cell, entering, weight, bias, hiddens, cells, kept)
      to_input = _project(to_gates, entering) if grad_input_mask[0] else None
      to_weight = _outer_sum(to_gates[1:], hiddens[:-1]) + _outer_sum(to_gates[0], hidden)
      return to_input, to_hidden, to_cell, _outer_sum(to_gates, input), to_weight, _row_sum(to_gates)
    output_differentiability: [true, true, false]
    promote: same
    axes: (t) n (i), n (h), n (h), (g i), (g h), (g) -> (t) n (h), (t) n (h), (t 4) n (h)
    samples:
      - "randn(3, 2, 3), randn(2, 2), randn(2, 2), randn(8, 3), randn(8, 2), randn(8)"
      - "randn(1, 1, 2), randn(1, 1), randn(1, 1), randn(4, 2), randn(4, 1), None"

  - name: _lstm_gates(Tensor gates, Tensor hidden, Tensor weight) -> (Tensor, Tensor, Tensor, Tensor)
    composite: |
      parts = chunk(hidden @ weight.mT + gates, 4, 1)
      return sigmoid(parts[0]), sigmoid(parts[1]), tanh(parts[2]), sigmoid(parts[3])
    samples: ["randn(2, 8), randn(2, 2), randn(8, 2)"]

  - name: _lstm_backward(Tensor grad_hiddens, Tensor grad_cells, Tensor input, Tensor hidden, Tensor cell, Tensor entering, Tensor weight, Tensor? bias, Tensor hiddens, Tensor cells, Tensor kept) -> (Tensor, Tensor, Tensor)
    forward: kernels.recurrent.lstm_backward(grad_hiddens, grad_cells, cell, weight, hiddens, cells, kept)
    composite: |
      to_h = zeros_like(cell)
      to_c, steps, gates = to_h, [], linear(input, entering, bias)
      for t in reversed(range(gates.size(0))):
          admit, forget, candidate, emit = _lstm_gates(gates[t], hiddens[t - 1] if t else hidden, weight)
          to_h = to_h + grad_hiddens[t]
          to_c = to_c + grad_cells[t] + _tanh_backward(to_h * emit, cells[t])
          steps.append(cat([
              to_c * candidate * admit * (1 - admit),
              to_c * (cells[t - 1] if t else cell) * forget * (1 - forget),
              to_c * admit * (1 - candidate * candidate),
              to_h * hiddens[t] * (1 - emit),
          ], 1))
          to_h, to_c = steps[-1] @ weight, to_c * forget
      return stack(steps[::-1]), to_h, to_c
    axes: (t) n (h), (t) n (h), (t) n (i), n (h), n (h), (g i), (g h), (g), (t) n (h), (t) n (h), (t 4) n (h) -> (t) n (g), n (h), n (h)
    verify_through: |
      states, memories, opened = _lstm(input, hidden, cell, entering, weight, bias)
      return _lstm_backward(grad_hiddens, grad_cells, input, hidden, cell, entering, weight, bias, states, memories, opened)
    samples:
      - randn(2, 1, 1), randn(2, 1, 1), tensor([[[0.3]], [[-1.0]]]), tensor([[0.5]]), tensor([[-0.7]]), tensor([[1.0], [0.4], [-0.2], [0.6]]), tensor([[0.2], [-0.4], [0.9], [0.6]]), None,
        *_lstm(tensor([[[0.3]], [[-1.0]]]), tensor([[0.5]]), tensor([[-0.7]]), tensor([[1.0], [0.4], [-0.2], [0.6]]), tensor([[0.2], [-0.4], [0.9], [0.6]]), None)

  - name: _gru(Tensor gates, Tensor hidden, Tensor weight, Tensor? bias=None) -> (Tensor hiddens, Tensor kept)
    forward: kernels.recurrent.gru(gates, hidden, weight, bias)
    composite: |
      h = hidden
      hs, opened = [], []
      for t in range(gates.size(0)):
          reset, keep, own, new = _gru_gates(gates[t], h, weight, bias)
          h = (h - new) * keep + new
          hs.append(h)
          opened.append(stack([reset, keep, own, new]))
      return stack(hs), stack(opened).detach()
    gates, hidden, weight, bias: |
      to_gates, to_own, to_hidden = _gru_backward(grad, gates, hidden, weight, bias, hiddens, kept)
      return to_gates, to_hidden, _outer_sum(to_own, cat([hidden[None], hiddens[:-1]])), _row_sum(to_own)
    output_differentiability: [true, false]
    promote: same
    axes: (t) n (g), n (h), (g h), (g) -> (t) n (h), (t 4) n (h)
    samples:
      - "randn(3, 2, 6), randn(2, 2), randn(6, 2), randn(6)"
      - "randn(1, 1, 3), randn(1, 1), randn(3, 1)"

  - name: _gru_gates(Tensor gates, Tensor hidden, Tensor weight, Tensor? bias) -> (Tensor, Tensor, Tensor, Tensor)
    composite: |
      own = chunk(hidden @ weight.mT if bias is None else hidden @ weight.mT + bias, 3, 1)
      given = chunk(gates, 3, 1)
      reset = sigmoid(own[0] + given[0])
      return reset, sigmoid(own[1] + given[1]), own[2], tanh(reset * own[2] + given[2])
    samples: ["randn(2, 6), randn(2, 2), randn(6, 2), randn(6)"]

  - name: _gru_backward(Tensor grad_hiddens, Tensor gates, Tensor hidden, Tensor weight, Tensor? bias, Tensor hiddens, Tensor kept) -> (Tensor, Tensor, Tensor)
    forward: kernels.recurrent.gru_backward(grad_hiddens, weight, hiddens, kept)
    composite: |
      to_h = zeros_like(hidden)
      to_gates, to_own = [], []
      for t in reversed(range(gates.size(0))):
          reset, keep, own, new = _gru_gates(gates[t], hiddens[t - 1] if t else hidden, weight, bias)
          to_h = to_h + grad_hiddens[t]
          to_new = to_h * (1 - keep) * (1 - new * new)
          both = [to_new * own * reset * (1 - reset), to_h * (hiddens[t] - new) * (1 - keep)]
          to_gates.append(cat(both + [to_new], 1))
          to_own.append(cat(both + [to_new * reset], 1))
          to_h = to_own[-1] @ weight + to_h * keep
      return stack(to_gates[::-1]), stack(to_own[::-1]), to_h
    axes: (t) n (h), (t) n (g), n (h), (g h), (g), (t) n (h), (t 4) n (h) -> (t) n (g), (t) n (g), n (h)
    verify_through: |
      states, opened = _gru(gates, hidden, weight, bias)
      return _gru_backward(grad_hiddens, gates, hidden, weight, bias, states, opened)
    samples:
      - randn(2, 1, 1), tensor([[[0.3, -0.5, 0.8]], [[1.0, 0.4, -0.2]]]), tensor([[0.5]]), tensor([[0.2], [-0.4], [0.9]]), tensor([0.1, 0.7, -0.3]),
        *_gru(tensor([[[0.3, -0.5, 0.8]], [[1.0, 0.4, -0.2]]]), tensor([[0.5]]), tensor([[0.2], [-0.4], [0.9]]), tensor([0.1, 0.7, -0.3]))

numpy_positions:
  # NumPy's meaning, where PyTorch's operator has another: for NaN, complex values or axes.
  - name: _arg_extreme(Tensor self, int dim, bool largest, bool skip_nan) -> Tensor
    forward: kernels.positions.arg_extreme(self, dim, largest, skip_nan)
    output_differentiability: [false]
    axes: ... (_@dim) -> ...
    dtype: int64
    samples: ["randn(2, 3), 0, True, False"]

  # NumPy orders complex numbers by their real and then their imaginary parts.
  - name: _in_order(Tensor self, Tensor other, bool strictly) -> Tensor
    forward: np.less(self, other) if strictly else np.less_equal(self, other)
    output_differentiability: [false]
    kind: pointwise
    dtype: bool
    samples: ["rand(2, 3), rand(3), True"]

  - name: _ascending_order(Tensor self, int dim, bool stable) -> Tensor
    forward: np.argsort(self, dim, stable=stable)
    output_differentiability: [false]
    axes: ... (n@dim)
    dtype: int64
    samples: ["randn(2, 3), 0, True"]

  - name: _partition_order(Tensor self, int[] ranks, int dim) -> Tensor
    forward: np.argpartition(self, ranks, dim)
    output_differentiability: [false]
    axes: ... (n@dim)
    dtype: int64
    samples: ["randn(2, 3), [1], 1"]

  - name: _insertion_points(Tensor self, Tensor values, str side) -> Tensor
    forward: np.searchsorted(self, values, side=side)
    output_differentiability: [false]
    axes: (_), ... -> ...
    dtype: int64
    samples: ["tensor([0.2, 0.5]), rand(2, 3), 'left'"]

  - name: _digitize(Tensor self, Tensor bins, bool right) -> Tensor
    forward: np.digitize(self, bins, right=right)
    output_differentiability: [false]
    axes: ..., (_) -> ...
    dtype: int64
    samples: ["rand(2, 3), tensor([0.2, 0.5]), False"]

  - name: _argwhere(Tensor self) -> Tensor
    forward: np.argwhere(self)
    output_differentiability: [false]
    axes: (*_) -> (? rank)
    where: rank = len(self.shape)
    dtype: int64

  - name: _count_bins(Tensor self, int minlength) -> Tensor
    forward: np.bincount(self, minlength=minlength)
    output_differentiability: [false]
    axes: (_) -> (?)
    dtype: int64
    samples: ["tensor([2, 0, 1]), 0"]

  - name: _unravel(Tensor self, int[] shape, str order) -> Tensor
    forward: np.stack(np.unravel_index(self, shape, order=order))
    output_differentiability: [false]
    axes: ... -> (rank) ...
    where: rank = len(shape)
    dtype: int64
    samples: ["tensor([2, 0, 1]), [2, 2], 'C'"]

  - name: _stepped_rank(Tensor self, Tensor counts, str method) -> Tensor
    forward: kernels.positions.stepped_rank(self, counts, method)
    output_differentiability: [false]
    axes: (k), ... (1) -> ... (k)
    dtype: float64
    samples: ["rand(2), tensor([[3], [4]]), 'lower'"]

  - name: _binary_exponent(Tensor self) -> Tensor
    forward: np.frexp(self)[1]
    output_differentiability: [false]
    axes: ...
    dtype: int32

numpy_signals:
  # The "valid" part needs `self` to be the longer. Each part's transpose is the other.
  - name: _convolve(Tensor self, Tensor other, bool whole) -> Tensor
    forward: 'np.convolve(self, other, "full" if whole else "valid")'
    self: _convolve(grad, other.conj()[::-1], not whole)
    other: |
      if whole:
          return _convolve(grad, self.conj()[::-1], False)
      return _convolve(self.conj()[::-1], grad, False)
    result: _convolve(self_t, other, whole) + _convolve(self, other_t, whole)
    factors: [self, other]
    promote: same
    axes: (_), (_) -> (n)
    where: n = self.shape[0] + other.shape[0] - 1 if whole else abs(self.shape[0] - other.shape[0]) + 1
    complex: true
    samples: ["randn(5), randn(3), True", "randn(2), randn(4), True", "randn(5), randn(2), False"]

numpy_special:
  # What ufuncs of scipy.special reach, where PyTorch has no such operator.
  - name: _gamma(Tensor self) -> Tensor
    forward: sp.gamma(self)
    self: grad * (result * digamma(self)).conj()
    kind: pointwise
    promote: float
    complex: true
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _rgamma(Tensor self) -> Tensor
    forward: sp.rgamma(self)
    self: grad * _rgamma_derivative(self, 1)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)", "tensor([0.0, -1.0, -2.5])"]

  - name: _rgamma_derivative(Tensor self, int order) -> Tensor
    forward: kernels.gamma.reciprocal_derivative(self, order)
    self: grad * _rgamma_derivative(self, order + 1)
    kind: pointwise
    samples: ["rand(4, low=-3, high=3), 2"]

  - name: _loggamma(Tensor self) -> Tensor
    forward: sp.loggamma(self)
    self: grad * digamma(self.conj())
    kind: pointwise
    promote: float
    complex: true
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _beta(Tensor self, Tensor other) -> Tensor
    forward: sp.beta(self, other)
    self: grad * _beta_slope(self, other, result)
    other: grad * _beta_slope(other, self, result)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4)", "tensor([-0.5, -1.25]), tensor([0.5, 0.25])"]

  # Where gamma(a + b) has a pole the value is 0, and the logarithm's slope infinite.
  - name: _beta_slope(Tensor a, Tensor b, Tensor value) -> Tensor
    composite: |
      near_pole = (abs(a + b - round(a + b)) < 0.1) & (a + b < 0.5) & (minimum(a, b) < 0) & (abs(a) < 30)
      x, y = where(near_pole, a, 1), where(near_pole, b, 1)
      by_parts = _gamma(x) * _gamma(y) * (digamma(x) * _rgamma(x + y) + _rgamma_derivative(x + y, 1))
      return where(near_pole, by_parts, value * _polygamma_gap(0, a, b))
    kind: pointwise

  # `polygamma(n, self) - polygamma(n, self + step)`, which cancels for a short step.
  - name: _polygamma_gap(int n, Tensor self, Tensor step) -> Tensor
    forward: kernels.gamma.polygamma_gap(n, self, step)
    self: grad * _polygamma_gap(n + 1, self, step)
    step: -grad * polygamma(n + 1, self + step)
    kind: pointwise
    samples: ["0, rand(3, low=0.5, high=4), tensor([1e-3, 0.5, 3.0])"]

  - name: _betaln(Tensor self, Tensor other) -> Tensor
    forward: sp.betaln(self, other)
    self: grad * _polygamma_gap(0, self, other)
    other: grad * _polygamma_gap(0, other, self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4)"]

  - name: _betainc(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.betainc(a, b, self)
    a: grad * _betainc_slope(a, b, self, (1, 0))
    b: grad * _betainc_slope(a, b, self, (0, 1))
    self: grad * _beta_density(a, b, self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3)"]

  - name: _betaincc(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.betaincc(a, b, self)
    a: -grad * _betainc_slope(a, b, self, (1, 0))
    b: -grad * _betainc_slope(a, b, self, (0, 1))
    self: -grad * _beta_density(a, b, self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3)"]

  # At an end of the interval a power has the limits that its logarithm lacks. A high one is 0 there
  # to any order that matters, and might meet a constant that is out of range.
  - name: _beta_density(Tensor a, Tensor b, Tensor self) -> Tensor
    composite: |
      low, high = self == 0, self == 1
      logs = xlogy(a - 1, where(low, 1, self)) + special_xlog1py(b - 1, where(high, 0, -self))
      at_end = pow(where(low, self, where(high, 1 - self, 1)), where(low, a, b) - 1)
      density = where((low & (a > 16)) | (high & (b > 16)), 0, at_end * exp(logs - _betaln(a, b)))
      return density * where((self < 0) | (self > 1), math.nan, ones_like(self))
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3)"]

  # The slope in one shape. The logit would leave it no derivative at the ends of the interval.
  - name: _betainc_slope(Tensor a, Tensor b, Tensor self, int[] powers) -> Tensor
    forward: kernels.parameters.beta_moment(a, b, sp.logit(self), powers, False)
    a: grad * _beta_moment_slope(a, b, logit(self), powers, False, 0)
    b: grad * _beta_moment_slope(a, b, logit(self), powers, False, 1)
    self: |
      density = _beta_density(a, b, self)
      if powers[0]:
          return grad * (xlogy(density, self) - density * _polygamma_gap(0, a, b))
      return grad * (special_xlog1py(density, -self) - density * _polygamma_gap(0, b, a))
    kind: pointwise
    samples:
      - rand(2, low=0.5, high=4), rand(2, low=0.5, high=4), rand(2), (1, 0)
      - rand(2, low=0.5, high=4), rand(2, low=0.5, high=4), rand(2), (0, 1)

  # The derivatives of the incomplete beta function in its shapes, at the point with this logit.
  - name: _beta_moment(Tensor a, Tensor b, Tensor self, int[] powers, bool upper) -> Tensor
    forward: kernels.parameters.beta_moment(a, b, self, powers, upper)
    a: grad * _beta_moment_slope(a, b, self, powers, upper, 0)
    b: grad * _beta_moment_slope(a, b, self, powers, upper, 1)
    self: |
      left, right = log_sigmoid(self), log_sigmoid(-self)
      density = exp(a * left + b * right - _betaln(a, b))
      weight = (left - _polygamma_gap(0, a, b)) ** powers[0] * (right - _polygamma_gap(0, b, a)) ** powers[1]
      return (-grad if upper else grad) * density * weight
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), randn(3), (1, 1), False"]

  # The density gives one more power, and each centre that moves takes one away.
  - name: _beta_moment_slope(Tensor a, Tensor b, Tensor self, int[] powers, bool upper, int shape) -> Tensor
    composite: |
      i, j = powers
      total, shared = _beta_moment(a, b, self, (i + 1 - shape, j + shape), upper), -polygamma(1, a + b)
      if i > 0:
          moves = shared if shape else _polygamma_gap(1, a, b)
          total = total - i * moves * _beta_moment(a, b, self, (i - 1, j), upper)
      if j > 0:
          moves = _polygamma_gap(1, b, a) if shape else shared
          total = total - j * moves * _beta_moment(a, b, self, (i, j - 1), upper)
      return total
    kind: pointwise
    samples: ["rand(2, low=0.5, high=4), rand(2, low=0.5, high=4), randn(2), (1, 0), True, 0"]

  # The smaller tail is half of betainc(df / 2, 1 / 2, x), where logit(x) = log(df / t²). At t = 0
  # the rest is t times the density, to second order.
  - name: _stdtr(Tensor df, Tensor self) -> Tensor
    forward: sp.stdtr(df, self)
    df: |
      half, centre = full((), 0.5, dtype=df.dtype), self == 0
      point = log(df) - 2 * log(where(centre, 1, self).abs())
      area = self * _student_density(df, self)
      by_shape = sign(self) * _beta_moment(df / 2, half, point, (1, 0), False) / 2
      return -grad * (where(centre, area * _polygamma_gap(0, df / 2, half), by_shape) + area / df) / 2
    self: grad * _student_density(df, self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=9), randn(3)"]

  - name: _student_density(Tensor df, Tensor self) -> Tensor
    composite: |
      volume = _betaln(df / 2, full((), 0.5, dtype=df.dtype))
      far = abs(self) > 1e12
      x, y = where(far, 0, self), where(far, self, 1)
      spread = where(far, 2 * log(hypot(y / sqrt(df), 1)), log1p(x * x / df))
      return exp(-(df + 1) / 2 * spread - volume) / sqrt(df)
    kind: pointwise

  - name: _erfcinv(Tensor self) -> Tensor
    forward: sp.erfcinv(self)
    self: grad * exp(result * result) * (-math.sqrt(math.pi) / 2)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.1, high=1.9)"]

  - name: _erfi(Tensor self) -> Tensor
    forward: sp.erfi(self)
    self: grad * exp(self * self).conj() * (2 / math.sqrt(math.pi))
    kind: pointwise
    promote: float
    complex: true
    samples: ["randn(3)"]

  - name: _rel_entr(Tensor self, Tensor other) -> Tensor
    forward: sp.rel_entr(self, other)
    self: grad * (log(self) - log(other) + 1)
    other: -grad * (self / where((self == 0) & (other == 0), 1, other))
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4)"]

  - name: _exp1(Tensor self) -> Tensor
    forward: sp.exp1(self)
    self: -grad * (exp(-self) / self).conj()
    kind: pointwise
    promote: float
    complex: true
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _expi(Tensor self) -> Tensor
    forward: sp.expi(self)
    self: grad * (exp(self) / self).conj()
    kind: pointwise
    promote: float
    complex: true
    samples: ["rand(3, low=0.5, high=4)"]

  # A Bessel function's derivative is half the sum or difference of its two neighbours in order.
  - name: _bessel_jv(Tensor order, Tensor self) -> Tensor
    forward: sp.jv(order, self)
    order: grad * _bessel_derivative(order, self, "jv", 1, 0)
    self: grad * (_bessel_jv(order - 1, self) - _bessel_jv(order + 1, self)) / 2
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_yv(Tensor order, Tensor self) -> Tensor
    forward: sp.yv(order, self)
    order: grad * _bessel_derivative(order, self, "yv", 1, 0)
    self: grad * (_bessel_yv(order - 1, self) - _bessel_yv(order + 1, self)) / 2
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_iv(Tensor order, Tensor self) -> Tensor
    forward: sp.iv(order, self)
    order: grad * _bessel_derivative(order, self, "iv", 1, 0)
    self: grad * (_bessel_iv(order - 1, self) / 2 + _bessel_iv(order + 1, self) / 2)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_kv(Tensor order, Tensor self) -> Tensor
    forward: sp.kv(order, self)
    order: grad * _bessel_derivative(order, self, "kv", 1, 0)
    self: -grad * (_bessel_kv(order - 1, self) + _bessel_kv(order + 1, self)) / 2
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_ive(Tensor order, Tensor self) -> Tensor
    forward: sp.ive(order, self)
    order: grad * _bessel_derivative(order, self, "ive", 1, 0)
    self: grad * _bessel_derivative(order, self, "ive", 0, 1)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_kve(Tensor order, Tensor self) -> Tensor
    forward: sp.kve(order, self)
    order: grad * _bessel_derivative(order, self, "kve", 1, 0)
    self: grad * _bessel_derivative(order, self, "kve", 0, 1)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=-2, high=3), rand(3, low=0.5, high=4)"]

  - name: _bessel_derivative(Tensor order, Tensor self, str family, int by_order, int times) -> Tensor
    forward: kernels.bessel.derivative(order, self, family, by_order, times)
    order: grad * _bessel_derivative(order, self, family, by_order + 1, times)
    self: grad * _bessel_derivative(order, self, family, by_order, times + 1)
    kind: pointwise
    samples:
      - rand(2, low=-2, high=3), rand(2, low=1, high=4), 'jv', 1, 0
      - rand(2, low=-2, high=3), rand(2, low=1, high=4), 'kv', 0, 1
      - rand(2, low=-2, high=3), rand(2, low=20, high=60), 'ive', 1, 0
      - rand(2, low=-2, high=3), rand(2, low=20, high=60), 'kve', 0, 1

  # These two take only whole orders.
  - name: _bessel_yn(Tensor order, Tensor self) -> Tensor
    forward: sp.yn(order, self)
    composite: _bessel_yv(trunc(order.detach()), self)
    kind: pointwise
    promote: float(order, self)
    samples: ["tensor([0.0, 1.0, 3.0]), rand(3, low=0.5, high=4)"]

  - name: _bessel_kn(Tensor order, Tensor self) -> Tensor
    forward: sp.kn(order, self)
    composite: _bessel_kv(trunc(order.detach()), self)
    kind: pointwise
    promote: float(order, self)
    samples: ["tensor([0.0, 1.0, 3.0]), rand(3, low=0.5, high=4)"]

  - name: _bessel_j0(Tensor self) -> Tensor
    forward: sp.j0(self)
    self: -grad * _bessel_j1(self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_j1(Tensor self) -> Tensor
    forward: sp.j1(self)
    self: grad * (_bessel_j0(self) - _bessel_jv(2.0, self)) / 2
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_y0(Tensor self) -> Tensor
    forward: sp.y0(self)
    self: -grad * _bessel_y1(self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_y1(Tensor self) -> Tensor
    forward: sp.y1(self)
    self: grad * (_bessel_y0(self) - result / self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_k0(Tensor self) -> Tensor
    forward: sp.k0(self)
    self: -grad * _bessel_k1(self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_k1(Tensor self) -> Tensor
    forward: sp.k1(self)
    self: -grad * (_bessel_k0(self) + result / self)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_k0e(Tensor self) -> Tensor
    forward: sp.k0e(self)
    self: grad * _scaled_bessel_derivative(self, "kve", 0, 1)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _bessel_k1e(Tensor self) -> Tensor
    forward: sp.k1e(self)
    self: grad * _scaled_bessel_derivative(self, "kve", 1, 1)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=0.5, high=4)"]

numpy_ufuncs:
  # Unlike `round` and `abs`, these two turn integers into floats.
  - name: _rint(Tensor self) -> Tensor
    composite: round(self)
    ufunc: [np.rint, sp.round]
    promote: float
  - name: _fabs(Tensor self) -> Tensor
    composite: abs(self)
    ufunc: np.fabs
    promote: float
  - name: _cbrt(Tensor self) -> Tensor
    forward: np.cbrt(self)
    ufunc: sp.cbrt
    self: grad / (3 * result * result)
    kind: pointwise
    samples: ["rand(2, 3)", "rand(3, low=-2, high=-0.5)"]

  # A step to the next number is far below any that a derivative can resolve.
  - name: _nextafter(Tensor self, Tensor other) -> Tensor
    forward: np.nextafter(self, other)
    self: grad
    other: zeros_like(grad)
    kind: pointwise

scipy_functions:
  # The functions of scipy.special that have neither a PyTorch operator nor a Bessel recurrence.
  # An inverse has the slopes of the function that it inverts, taken at its result.
  - name: _gammaincinv(Tensor a, Tensor self) -> Tensor
    forward: sp.gammaincinv(a, self)
    a: grad * _gamma_quantile_slope(a, result)
    self: grad / _gamma_density(a, result, 0)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.1, high=0.9)"]

  - name: _gammainccinv(Tensor a, Tensor self) -> Tensor
    forward: sp.gammainccinv(a, self)
    a: grad * _gamma_quantile_slope(a, result)
    self: -grad / _gamma_density(a, result, 0)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.1, high=0.9)"]

  # A quantile at an end of the support stays there, whatever the shapes.
  - name: _gamma_quantile_slope(Tensor a, Tensor self) -> Tensor
    composite: |
      at_end = (self == 0) | isinf(self)
      x = where(at_end, a, self)
      return where(at_end, 0, -_igamma_derivative(a, x, 1) / _gamma_density(a, x, 0))
    kind: pointwise

  - name: _betaincinv(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.betaincinv(a, b, self)
    a: grad * _beta_quantile_slope(a, b, result, (1, 0))
    b: grad * _beta_quantile_slope(a, b, result, (0, 1))
    self: grad / _beta_density(a, b, result)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3, low=0.1, high=0.9)"]

  - name: _betainccinv(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.betainccinv(a, b, self)
    a: grad * _beta_quantile_slope(a, b, result, (1, 0))
    b: grad * _beta_quantile_slope(a, b, result, (0, 1))
    self: -grad / _beta_density(a, b, result)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3, low=0.1, high=0.9)"]

  - name: _beta_quantile_slope(Tensor a, Tensor b, Tensor self, int[] powers) -> Tensor
    composite: |
      at_end = (self == 0) | (self == 1)
      x = where(at_end, a / (a + b), self)
      moved = _beta_moment(a, b, logit(x), powers, False)
      return where(at_end, 0, -moved / _beta_density(a, b, x))
    kind: pointwise
    samples: ["rand(2), rand(2), rand(2, low=0.1, high=0.9), (1, 0)"]

  - name: _stdtrit(Tensor df, Tensor self) -> Tensor
    forward: sp.stdtrit(df, self)
    df: |
      median = result == 0
      point = log(df) - 2 * log(where(median, 1, result).abs())
      by_shape = _beta_moment(df / 2, full((), 0.5, dtype=df.dtype), point, (1, 0), False)
      slope = sign(result) * by_shape / (4 * _student_density(df, result)) + result / (2 * df)
      at_median = result * (1 / (2 * df) + (digamma(df / 2) - digamma((df + 1) / 2)) / 2)
      return grad * where(median, at_median, slope)
    self: grad / _student_density(df, result)
    kind: pointwise
    samples: ["rand(3, low=1, high=9), rand(3, low=0.1, high=0.9)"]

  - name: _ndtri_exp(Tensor self) -> Tensor
    forward: sp.ndtri_exp(self)
    self: grad * special_erfcx(-result / math.sqrt(2)) * math.sqrt(math.pi / 2)
    kind: pointwise
    samples: ["rand(3, low=-4, high=-0.1)"]

  # Distribution functions are incomplete gamma and beta functions under other names.
  - name: _chdtr(Tensor df, Tensor self) -> Tensor
    forward: sp.chdtr(df, self)
    composite: igamma(df / 2, self / 2)
    kind: pointwise

  - name: _chdtrc(Tensor df, Tensor self) -> Tensor
    forward: sp.chdtrc(df, self)
    composite: igammac(df / 2, self / 2)
    kind: pointwise

  - name: _chdtri(Tensor df, Tensor self) -> Tensor
    forward: sp.chdtri(df, self)
    composite: 2 * _gammainccinv(df / 2, self)
    kind: pointwise

  - name: _gdtr(Tensor rate, Tensor a, Tensor self) -> Tensor
    forward: sp.gdtr(rate, a, self)
    composite: igamma(a, rate * self)
    kind: pointwise

  - name: _gdtrc(Tensor rate, Tensor a, Tensor self) -> Tensor
    forward: sp.gdtrc(rate, a, self)
    composite: igammac(a, rate * self)
    kind: pointwise

  - name: _gdtrix(Tensor rate, Tensor a, Tensor self) -> Tensor
    forward: sp.gdtrix(rate, a, self)
    composite: _gammaincinv(a, self) / rate
    kind: pointwise

  - name: _gdtria(Tensor self, Tensor a, Tensor x) -> Tensor
    forward: sp.gdtria(self, a, x)
    composite: _gammaincinv(a, self) / x
    kind: pointwise

  - name: _pdtr(Tensor k, Tensor self) -> Tensor
    forward: sp.pdtr(k, self)
    composite: igammac(where(k < 0, -1, floor(k) + 1), self)
    kind: pointwise

  - name: _pdtrc(Tensor k, Tensor self) -> Tensor
    forward: sp.pdtrc(k, self)
    composite: igamma(where(k < 0, -1, floor(k) + 1), self)
    kind: pointwise

  - name: _pdtri(Tensor k, Tensor self) -> Tensor
    forward: sp.pdtri(k, self)
    composite: _gammainccinv(where(k < 0, -1, floor(k) + 1), self)
    kind: pointwise
    samples: ["tensor([0, 2]), rand(2, low=0.1, high=0.9)"]

  - name: _fdtr(Tensor m, Tensor n, Tensor self) -> Tensor
    forward: sp.fdtr(m, n, self)
    composite: _betainc(m / 2, n / 2, m * self / (m * self + n))
    kind: pointwise

  - name: _fdtrc(Tensor m, Tensor n, Tensor self) -> Tensor
    forward: sp.fdtrc(m, n, self)
    composite: |
      whole = m * self + n
      return where(m * self < n, _betaincc(m / 2, n / 2, m * self / whole), _betainc(n / 2, m / 2, n / whole))
    kind: pointwise

  - name: _fdtri(Tensor m, Tensor n, Tensor self) -> Tensor
    forward: sp.fdtri(m, n, self)
    composite: n * _betaincinv(m / 2, n / 2, self) / (m * _betainccinv(n / 2, m / 2, self))
    kind: pointwise
    samples: ["rand(2, low=0.5, high=4), rand(2, low=0.5, high=4), rand(2, low=0.1, high=0.9)"]

  - name: _bdtr(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.bdtr(k, n, self)
    composite: |
      count = floor(k)
      return where(count == n, 1, _betaincc(count + 1, where(count == n, 1, n - count), self))
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _bdtrc(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.bdtrc(k, n, self)
    composite: |
      count = floor(k)
      ends = (count < 0) | (count == n)
      tail = _betainc(where(ends, 1, count + 1), where(ends, 1, n - count), self)
      return where(count < 0, 1, where(ends, 0, tail))
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _bdtri(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.bdtri(k, n, self)
    composite: _betainccinv(floor(k) + 1, n - floor(k), self)
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _nbdtr(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.nbdtr(k, n, self)
    composite: _betainc(floor(n), floor(k) + 1, self)
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _nbdtrc(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.nbdtrc(k, n, self)
    composite: _betaincc(floor(n), floor(k) + 1, self)
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _nbdtri(Tensor k, Tensor n, Tensor self) -> Tensor
    forward: sp.nbdtri(k, n, self)
    composite: _betaincinv(floor(n), floor(k) + 1, self)
    kind: pointwise
    samples: ["tensor([0, 2]), tensor([3, 5]), rand(2, low=0.1, high=0.9)"]

  - name: _kl_div(Tensor self, Tensor other) -> Tensor
    forward: sp.kl_div(self, other)
    composite: _rel_entr(self, other) - self + other
    kind: pointwise

  - name: _radian(Tensor degrees, Tensor minutes, Tensor self) -> Tensor
    forward: sp.radian(degrees, minutes, self)
    composite: deg2rad(degrees + minutes / 60 + self / 3600)
    kind: pointwise

  - name: _agm(Tensor self, Tensor other) -> Tensor
    forward: sp.agm(self, other)
    composite: |
      total = self + other
      return total * (math.pi / 4) / _ellipkm1(4 * self * other / (total * total))
    kind: pointwise

  - name: _chndtr(Tensor self, Tensor df, Tensor nc) -> Tensor
    forward: sp.chndtr(self, df, nc)
    self: grad * exp(_noncentral_log_density(self, df, nc))
    df: not_implemented("scipy.special.chndtr has no derivative here in its degrees of freedom")
    nc: -grad * exp(_noncentral_log_density(self, df + 2, nc))
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4), rand(3, low=0.5, high=4)"]

  # The noncentral chi-squared law. Its Bessel function is a power series where nc * x is small.
  - name: _noncentral_log_density(Tensor self, Tensor df, Tensor nc) -> Tensor
    composite: |
      half = df / 2
      small = self * nc < 4 * half + 4
      term = ones_like(self * nc * half)
      total, quarter = term, where(small, self * nc / 4, 0)
      for k in range(1, 21):
          term = term * quarter / (k * (half + (k - 1)))
          total = total + term
      near = xlogy(half - 1, self / 2) - (self + nc) / 2 - lgamma(half) + log(total)
      x, centre = where(small, half, self), where(small, half, nc)
      bessel = log(_bessel_ive(half - 1, sqrt(x * centre)))
      far = bessel + (half - 1) / 2 * log(x / centre) - (sqrt(x) - sqrt(centre)) ** 2 / 2
      return where(small, near, far) - math.log(2)
    kind: pointwise
    samples: ["tensor([0.5, 6.0]), rand(2, low=0.5, high=4), tensor([1.0, 7.0])"]

  # Small models call these two so often that their operators are worth fusing.
  - name: _normal_log_density(Tensor self) -> Tensor
    forward: -0.5 * (self * self) - math.log(2 * math.pi) / 2
    composite: -0.5 * (self * self) - math.log(2 * math.pi) / 2
    self: -grad * self
    kind: pointwise
    promote: float

  - name: _log1p_square(Tensor self) -> Tensor
    forward: np.log1p(self * self)
    composite: log1p(self * self)
    self: grad * (2 * self / (1 + self * self))
    kind: pointwise
    promote: float

  - name: _owens_t(Tensor self, Tensor a) -> Tensor
    forward: sp.owens_t(self, a)
    self: -grad * exp(-self * self / 2) * erf(a * self / math.sqrt(2)) / math.sqrt(8 * math.pi)
    a: grad * exp(-self * self * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a))
    kind: pointwise
    samples: ["randn(3), randn(3)"]

  # Hypergeometric series, whose derivatives are series of the same kind. Other entries use them
  # for slopes that would otherwise be 0 / 0.
  - name: _hyp0f1(Tensor b, Tensor self) -> Tensor
    forward: sp.hyp0f1(b, self)
    b: not_implemented("scipy.special.hyp0f1 has no derivative here in its parameter")
    self: grad * _hyp0f1(b + 1, self) / b
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), randn(3)"]

  - name: _hyp1f1(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.hyp1f1(a, b, self)
    a: not_implemented("scipy.special.hyp1f1 has no derivative here in its parameters")
    b: not_implemented("scipy.special.hyp1f1 has no derivative here in its parameters")
    self: grad * a / b * _hyp1f1(a + 1, b + 1, self)
    kind: pointwise
    samples: ["randn(3), rand(3, low=0.5, high=4), randn(3)"]

  - name: _hyp2f1(Tensor a, Tensor b, Tensor c, Tensor self) -> Tensor
    forward: sp.hyp2f1(a, b, c, self)
    a: not_implemented("scipy.special.hyp2f1 has no derivative here in its parameters")
    b: not_implemented("scipy.special.hyp2f1 has no derivative here in its parameters")
    c: not_implemented("scipy.special.hyp2f1 has no derivative here in its parameters")
    self: grad * a * b / c * _hyp2f1(a + 1, b + 1, c + 1, self)
    kind: pointwise
    samples: ["randn(3), randn(3), rand(3, low=0.5, high=4), rand(3, low=-0.7, high=0.7)"]

  - name: _hyperu(Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.hyperu(a, b, self)
    a: not_implemented("scipy.special.hyperu has no derivative here in its parameters")
    b: not_implemented("scipy.special.hyperu has no derivative here in its parameters")
    self: -grad * a * _hyperu(a + 1, b + 1, self)
    kind: pointwise
    samples: ["tensor([0.5, 1.3]), tensor([0.4, 1.6]), rand(2, low=0.5, high=2)"]

  - name: _exprel(Tensor self) -> Tensor
    forward: sp.exprel(self)
    self: grad * _hyp1f1(2.0, 3.0, self) / 2
    kind: pointwise
    samples: ["randn(3)"]

  - name: _boxcox(Tensor self, Tensor power) -> Tensor
    forward: sp.boxcox(self, power)
    self: grad * self ** (power - 1)
    power: grad * _boxcox_by_power(log(self), power)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), tensor([-1.0, 0.0, 0.5])"]

  - name: _boxcox1p(Tensor self, Tensor power) -> Tensor
    forward: sp.boxcox1p(self, power)
    self: grad * (1 + self) ** (power - 1)
    power: grad * _boxcox_by_power(log1p(self), power)
    kind: pointwise
    samples: ["rand(3, low=-0.5, high=4), tensor([-1.0, 0.0, 0.5])"]

  - name: _inv_boxcox(Tensor self, Tensor power) -> Tensor
    forward: sp.inv_boxcox(self, power)
    self: grad * result ** (1 - power)
    power: -grad * result ** (1 - power) * _boxcox_by_power(log(result), power)
    kind: pointwise
    samples: ["rand(3, low=-0.5, high=0.5), tensor([-1.0, 0.0, 0.5])"]

  - name: _inv_boxcox1p(Tensor self, Tensor power) -> Tensor
    forward: sp.inv_boxcox1p(self, power)
    self: grad * _inv_boxcox(self, power) ** (1 - power)
    power: |
      logarithm = self / _exprel(log1p(self * power))
      return -grad * exp(logarithm * (1 - power)) * _boxcox_by_power(logarithm, power)
    kind: pointwise
    samples: ["rand(3, low=-0.5, high=0.5), tensor([-1.0, 0.0, 0.5])"]

  # The transform is u * exprel(power * u) for u = log(x), and -1 / power where x ** power is 0.
  - name: _boxcox_by_power(Tensor logarithm, Tensor power) -> Tensor
    composite: |
      limit = logarithm * power == -math.inf
      u = where(limit, 0, logarithm)
      return where(limit, where(limit, power, 1) ** -2, u * u * _hyp1f1(2.0, 3.0, u * power) / 2)
    kind: pointwise

  - name: _powm1(Tensor self, Tensor exponent) -> Tensor
    forward: sp.powm1(self, exponent)
    self: grad * exponent * where((exponent == 0) & (self == 0), 1, self) ** (exponent - 1)
    exponent: grad * xlogy(self**exponent, self)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), randn(3)"]

  - name: _cosm1(Tensor self) -> Tensor
    forward: sp.cosm1(self)
    self: -grad * sin(self)
    kind: pointwise

  - name: _sindg(Tensor self) -> Tensor
    forward: sp.sindg(self)
    self: grad * _cosdg(self) * (math.pi / 180)
    kind: pointwise

  - name: _cosdg(Tensor self) -> Tensor
    forward: sp.cosdg(self)
    self: grad * _sindg(self) * (-math.pi / 180)
    kind: pointwise

  - name: _tandg(Tensor self) -> Tensor
    forward: sp.tandg(self)
    self: grad * (1 + result * result) * (math.pi / 180)
    kind: pointwise

  - name: _cotdg(Tensor self) -> Tensor
    forward: sp.cotdg(self)
    self: grad * (1 + result * result) * (-math.pi / 180)
    kind: pointwise
    samples: ["rand(3, low=20, high=160)"]

  - name: _exp10(Tensor self) -> Tensor
    forward: sp.exp10(self)
    self: grad * result * math.log(10)
    kind: pointwise

  - name: _scipy_huber(Tensor delta, Tensor self) -> Tensor
    forward: sp.huber(delta, self)
    delta: grad * relu(self.abs() - delta)
    self: grad * where(self.abs() <= delta, self, delta * sign(self))
    kind: pointwise
    samples: ["tensor([0.5, 2.0]), tensor([-1.0, 1.0])"]

  - name: _pseudo_huber(Tensor delta, Tensor self) -> Tensor
    forward: sp.pseudo_huber(delta, self)
    delta: |
      length = hypot(delta, self)
      return grad * (self * self / (length + delta)) ** 2 / length
    self: grad * self * delta / hypot(delta, self)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), randn(3)"]

  - name: _gammasgn(Tensor self) -> Tensor
    forward: sp.gammasgn(self)
    self: zeros_like(grad)
    kind: pointwise

  # Where the gamma function below the line has a pole, the ratio is 0 and has a slope. Where both
  # have one, the reflection formula gives the polynomial that is left for a whole `m`.
  - name: _poch(Tensor self, Tensor m) -> Tensor
    forward: sp.poch(self, m)
    self: grad * _poch_slope(self, m, result)
    m: grad * result * digamma(self + m)
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4), rand(3, low=0.5, high=4)"]

  - name: _poch_slope(Tensor self, Tensor m, Tensor value) -> Tensor
    composite: |
      pole = (self <= 0) & (self == floor(self))
      both = pole & (self + m <= 0) & (m == floor(m))
      single = pole & ~both
      above = digamma(where(both, 1 - self - m, self + m))
      below = digamma(where(pole, 1 - self, self))
      z, top = where(single, self, 0), where(single, self + m, 1)
      sine, cosine = _sindg(180 * z) / math.pi, _cosdg(180 * z)
      reflected = _gamma(top) * _gamma(1 - z) * (cosine + sine * (above - below))
      return where(single, reflected, value * (above - below))
    kind: pointwise

  - name: _binom(Tensor self, Tensor k) -> Tensor
    forward: sp.binom(self, k)
    self: |
      pole = (self - k <= -1) & (self - k == floor(self - k))
      z, m = where(pole, self - k + 1, 1), where(pole, k, 1)
      regular = digamma(where(pole, 1, self + 1)) - digamma(where(pole, 1, self - k + 1))
      at_pole = _poch_slope(z, m, _poch(z, m)) * _rgamma(m + 1)
      return grad * where(pole, at_pole, result * regular)
    k: |
      rest = self - k
      mirrored = (k <= -1) & (k == floor(k))
      pole = mirrored | ((rest <= -1) & (rest == floor(rest)))
      low, high = where(pole, where(mirrored, k, rest), 0), where(pole, where(mirrored, rest, k), 0)
      sine, cosine = _sindg(180 * (low + 1)) / math.pi, _cosdg(180 * (low + 1))
      across = where(pole, -low, 1)
      slope = cosine + sine * (digamma(high + 1) - digamma(across))
      at_pole = _gamma(where(pole, self + 1, 1)) * _gamma(across) * _rgamma(high + 1) * slope
      regular = digamma(where(pole, 1, rest + 1)) - digamma(where(pole, 1, k + 1))
      return grad * where(pole, where(mirrored, at_pole, -at_pole), result * regular)
    kind: pointwise
    samples: ["rand(3, low=4, high=8), rand(3, low=0.5, high=3)", "tensor([1.0, 0.5]), tensor([3.0, -2.0])"]

  - name: _hurwitz_zeta(Tensor self, Tensor q) -> Tensor
    forward: sp.zeta(self, q)
    self: grad * _zeta_slope(self, q)
    q: -grad * self * _hurwitz_zeta(self + 1, q)
    kind: pointwise
    promote: float
    samples: ["rand(3, low=1.5, high=6), rand(3, low=0.5, high=4)"]

  - name: _riemann_zeta(Tensor self) -> Tensor
    forward: sp.zeta(self)
    self: grad * _riemann_slope(self)
    kind: pointwise
    promote: float
    samples: ["tensor([-4.5, -2.0, 0.0, 0.5, 3.0])"]

  - name: _zetac(Tensor self) -> Tensor
    forward: sp.zetac(self)
    self: grad * _riemann_slope(self)
    kind: pointwise
    samples: ["rand(3, low=1.5, high=6)"]

  # Euler and Maclaurin's sum, term by term. `weights` are B(2k) / (2k)! of the Bernoulli numbers.
  - name: _zeta_slope(Tensor self, Tensor q) -> Tensor
    composite: |
      weights = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000, 1 / 74724249600)
      head = q[..., None] + arange(12, dtype=q.dtype)
      far = q + 12
      tail, slope = far / (self - 1) + 0.5, -far / (self - 1) ** 2
      rising, change = self / far, 1 / far
      for k in range(7):
          tail, slope = tail + weights[k] * rising, slope + weights[k] * change
          step = (self + (2 * k + 1)) * (self + (2 * k + 2)) / far**2
          rising, change = rising * step, change * step + rising * (2 * self + (4 * k + 3)) / far**2
      return far**-self * (slope - log(far) * tail) - (log(head) * head ** -self[..., None]).sum(-1)
    samples: ["rand(2, low=1.5, high=6), rand(2, low=0.5, high=4)"]

  # That sum cancels to the left of -1, where the functional equation mirrors it.
  - name: _riemann_slope(Tensor self) -> Tensor
    composite: |
      left = self < -1
      slope = _zeta_slope(where(left, 1 - self, self), full((), 1, dtype=self.dtype))
      s = where(left, 1 - self, 2)
      sine, cosine, value = _sindg(90 * s), _cosdg(90 * s), _riemann_zeta(s)
      turning = cosine * (digamma(s) - math.log(2 * math.pi)) - sine * (math.pi / 2)
      size = 2 * exp(lgamma(s) - s * math.log(2 * math.pi))
      return where(left, -size * (turning * value + cosine * slope), slope)
    kind: pointwise

  - name: _spence(Tensor self) -> Tensor
    forward: sp.spence(self)
    self: -grad / _exprel(log(self))
    kind: pointwise
    samples: ["tensor([0.5, 1.0, 3.0])"]

  - name: _expn(Tensor n, Tensor self) -> Tensor
    forward: sp.expn(n, self)
    n: non_differentiable
    self: |
      first = n < 1
      return -grad * where(first, result * (1 + 1 / where(first, self, 1)), _expn(where(first, n, n - 1), self))
    kind: pointwise
    samples: ["tensor([0, 1, 3]), rand(3, low=0.5, high=4)"]

  - name: _sici(Tensor self) -> (Tensor si, Tensor ci)
    forward: sp.sici(self)
    self: grads[0] * sinc(self / math.pi) + grads[1] * cos(self) / self
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _shichi(Tensor self) -> (Tensor shi, Tensor chi)
    forward: sp.shichi(self)
    self: grads[0] * (_exprel(self) + _exprel(-self)) / 2 + grads[1] * cosh(self) / self
    kind: pointwise
    samples: ["rand(3, low=0.5, high=4)"]

  - name: _fresnel(Tensor self) -> (Tensor s, Tensor c)
    forward: sp.fresnel(self)
    self: grads[0] * _sindg(90 * self * self) + grads[1] * _cosdg(90 * self * self)
    kind: pointwise
    samples: ["randn(3)"]

  # 1 - 2 x D(x), which cancels in the tails.
  - name: _dawsn(Tensor self) -> Tensor
    forward: sp.dawsn(self)
    self: grad * _hyp1f1(1.0, 0.5, -self * self)
    kind: pointwise
    samples: ["randn(3)"]

  # Far out in the upper half plane 2i / sqrt(pi) - 2 z w(z) cancels, and the asymptotic series holds.
  - name: _wofz(Tensor self) -> Tensor
    forward: sp.wofz(self)
    self: |
      far = (self.abs() > 30) & (self.imag >= 0)
      step = 0.5 / where(far, self, 1) ** 2
      series = -2j / math.sqrt(math.pi) * step * _odd_factorial_series(step, 3)
      return grad * where(far, series, 2j / math.sqrt(math.pi) - 2 * self * result).conj()
    kind: pointwise
    complex: true
    samples: ["complex(tensor([0.3, -1.0, 40.0]), tensor([0.5, -0.2, 1.0]))"]

  # 1 + first x + first (first + 2) x² + ..., exact in float64 for |x| below 1 / 1600.
  - name: _odd_factorial_series(Tensor self, int first) -> Tensor
    composite: |
      total = 1 + (first + 14) * self
      for k in range(6, -1, -1):
          total = 1 + (first + 2 * k) * self * total
      return total
    kind: pointwise
    complex: true
    samples: ["rand(2), 1"]

  # The same series is smooth down to sigma = 0, where the profile is Cauchy's.
  - name: _voigt_profile(Tensor self, Tensor sigma, Tensor gamma) -> Tensor
    forward: sp.voigt_profile(self, sigma, gamma)
    composite: |
      point = complex(self, gamma)
      far = point.abs() > 40 * sigma.abs()
      z, width = where(far, point, 1), where(far, 1, sigma)
      wing = -(_odd_factorial_series((where(far, sigma, 0) / z) ** 2, 1) / z).imag / math.pi
      core = _wofz(point / (width * math.sqrt(2))).real / (width * math.sqrt(2 * math.pi))
      return where(far, wing, core)
    kind: pointwise
    samples: ["tensor([0.3, -1.0, 40.0]), rand(3, low=0.3, high=0.8), rand(3, low=0.1, high=2)"]

  - name: _lambertw(Tensor self, int k=0) -> Tensor
    forward: sp.lambertw(self, k, 1e-15)
    self: grad * (exp(-result) / (1 + result)).conj()
    kind: pointwise
    dtype: complex128
    complex: true
    samples: ["rand(3) + 0.5j", "rand(3) + 2j, -1"]

  - name: _wrightomega(Tensor self) -> Tensor
    forward: sp.wrightomega(self)
    self: grad * result / (1 + result)
    kind: pointwise
    samples: ["randn(3)"]

  - name: _airy(Tensor self) -> (Tensor ai, Tensor aip, Tensor bi, Tensor bip)
    forward: sp.airy(self)
    self: grads[0] * aip + grads[1] * self * ai + grads[2] * bip + grads[3] * self * bi
    kind: pointwise
    samples: ["randn(3)"]

  - name: _hankel1(Tensor order, Tensor self) -> Tensor
    forward: sp.hankel1(order, self)
    order: not_implemented("scipy.special.hankel1 has no derivative here in its order")
    self: grad * (_hankel1(order - 1, self) - _hankel1(order + 1, self)).conj() / 2
    kind: pointwise
    promote: none
    complex: true
    samples: ["tensor([0, 2]), rand(2, low=1, high=3) + 0.5j"]

  - name: _hankel2(Tensor order, Tensor self) -> Tensor
    forward: sp.hankel2(order, self)
    order: not_implemented("scipy.special.hankel2 has no derivative here in its order")
    self: grad * (_hankel2(order - 1, self) - _hankel2(order + 1, self)).conj() / 2
    kind: pointwise
    promote: none
    complex: true
    samples: ["tensor([0, 2]), rand(2, low=1, high=3) + 0.5j"]

  - name: _struve(Tensor order, Tensor self) -> Tensor
    forward: sp.struve(order, self)
    order: not_implemented("scipy.special.struve has no derivative here in its order")
    self: grad * (_struve(order - 1, self) - _struve(order + 1, self) + _struve_source(order, self)) / 2
    kind: pointwise
    samples: ["tensor([0.0, 1.5]), rand(2, low=0.5, high=4)"]

  - name: _modstruve(Tensor order, Tensor self) -> Tensor
    forward: sp.modstruve(order, self)
    order: not_implemented("scipy.special.modstruve has no derivative here in its order")
    self: grad * (_modstruve(order - 1, self) + _modstruve(order + 1, self) + _struve_source(order, self)) / 2
    kind: pointwise
    samples: ["tensor([0.0, 1.5]), rand(2, low=0.5, high=4)"]

  - name: _struve_source(Tensor order, Tensor self) -> Tensor
    composite: (self / 2) ** order * _rgamma(order + 1.5) / math.sqrt(math.pi)
    kind: pointwise

  - name: _spherical_bessel(Tensor n, Tensor self, str family) -> Tensor
    forward: getattr(sp, "spherical_" + family)(n, self).astype(np.promote_types(self.dtype, np.float64))
    n: non_differentiable
    self: grad * _spherical_bessel_slope(n, self, family)
    kind: pointwise
    promote: float
    where: common = np.promote_types(self.dtype, np.float64)
    dtype: common
    samples: ["tensor([0, 2]), rand(2, low=1, high=4), 'jn'", "tensor([0, 2]), rand(2, low=1, high=4), 'kn'"]

  - name: _spherical_bessel_slope(Tensor n, Tensor self, str family) -> Tensor
    composite: |
      below = n * _spherical_bessel(clamp_min(n - 1, 0), self, family)
      above = (n + 1) * _spherical_bessel(n + 1, self, family)
      total = below - above if family in ("jn", "yn") else below + above
      return (-total if family == "kn" else total) / (2 * n + 1)
    samples: ["tensor([0, 2]), rand(2, low=1, high=4), 'in'"]

  # Elliptic integrals. The textbook slopes in `m` are 0 / 0 at m = 0, and the series are not.
  - name: _ellipk(Tensor self) -> Tensor
    forward: sp.ellipk(self)
    self: grad * _hyp2f1(1.5, 1.5, 2.0, self) * (math.pi / 8)
    kind: pointwise
    samples: ["tensor([-3.0, 0.0, 0.8])"]

  - name: _ellipe(Tensor self) -> Tensor
    forward: sp.ellipe(self)
    self: grad * _hyp2f1(0.5, 1.5, 2.0, self) * (-math.pi / 8)
    kind: pointwise
    samples: ["tensor([-3.0, 0.0, 0.8])"]

  - name: _ellipkm1(Tensor self) -> Tensor
    forward: sp.ellipkm1(self)
    self: |
      small = self < 0.5
      p, m = where(small, self, 0.5), where(small, 0, 1 - self)
      near = (p * result - _ellipe(1 - p)) / (2 * p * (1 - p))
      return grad * where(small, near, _hyp2f1(1.5, 1.5, 2.0, m) * (-math.pi / 8))
    kind: pointwise
    samples: ["tensor([0.1, 1.0, 3.0])"]

  - name: _ellipkinc(Tensor self, Tensor m) -> Tensor
    forward: sp.ellipkinc(self, m)
    self: grad * rsqrt(1 - m * sin(self) ** 2)
    m: grad * _elliptic_moment(self, m, True) / 2
    kind: pointwise
    samples: ["rand(3, low=-1, high=4), tensor([-2.0, 0.0, 0.7])"]

  - name: _ellipeinc(Tensor self, Tensor m) -> Tensor
    forward: sp.ellipeinc(self, m)
    self: grad * sqrt(1 - m * sin(self) ** 2)
    m: -grad * _elliptic_moment(self, m, False) / 2
    kind: pointwise
    samples: ["rand(3, low=-1, high=4), tensor([-2.0, 0.0, 0.7])"]

  - name: _ellipj(Tensor self, Tensor m) -> (Tensor sn, Tensor cn, Tensor dn, Tensor ph)
    forward: sp.ellipj(self, m)
    self: grads[0] * cn * dn - grads[1] * sn * dn - grads[2] * m * sn * cn + grads[3] * dn
    m: |
      lag = -_elliptic_moment(ph, m, True) / 2
      by_dn = -m * sn * cn * lag - sn * sn / (2 * dn)
      return (grads[0] * cn - grads[1] * sn + grads[3]) * dn * lag + grads[2] * by_dn
    kind: pointwise
    samples: ["randn(3), rand(3, low=0.05, high=0.9)"]

  # The integral of sin² over the root of 1 - m sin², or over that root's cube.
  - name: _elliptic_moment(Tensor self, Tensor m, bool cubed) -> Tensor
    composite: |
      small = m.abs() < 0.05
      sine, cosine = sin(self), cos(self)
      moment, odd, weight, series = self, sine * cosine, 1, 0
      for k in range(1, 15):
          moment, odd = ((2 * k - 1) * moment - odd) / (2 * k), odd * sine * sine
          series, weight = series + weight * moment, weight * m * ((k + 0.5 if cubed else k - 0.5) / k)
      large = where(small, 0.5, m)
      first, second = _ellipkinc(self, large), _ellipeinc(self, large)
      if not cubed:
          return where(small, series, (first - second) / large)
      edge = sine * cosine * rsqrt(1 - large * sine * sine)
      return where(small, series, (second / large - edge) / (1 - large) - first / large)
    kind: pointwise
    samples: ["randn(2), tensor([0.01, 0.5]), True"]

  # An orthogonal polynomial's derivative is one of a lower degree from a neighbouring family.
  - name: _eval_jacobi(Tensor n, Tensor a, Tensor b, Tensor self) -> Tensor
    forward: sp.eval_jacobi(n, a, b, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    a: not_implemented("scipy.special.eval_jacobi has no derivative here in its parameters")
    b: not_implemented("scipy.special.eval_jacobi has no derivative here in its parameters")
    self: grad * where(n == 0, 0, (n + a + b + 1) / 2 * _eval_jacobi(_degree_below(n), a + 1, b + 1, self))
    kind: pointwise
    promote: float(a, b, self)
    samples: ["tensor([0, 1, 4]), rand(3), rand(3), rand(3, low=-1, high=1)"]

  - name: _eval_gegenbauer(Tensor n, Tensor a, Tensor self) -> Tensor
    forward: sp.eval_gegenbauer(n, a, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    a: not_implemented("scipy.special.eval_gegenbauer has no derivative here in its parameter")
    self: grad * _gegenbauer_slope(n, a, self)
    kind: pointwise
    promote: float(a, self)
    samples: ["tensor([0, 1, 4]), rand(3, low=0.5, high=2), rand(3, low=-1, high=1)"]

  - name: _gegenbauer_slope(Tensor n, Tensor a, Tensor self) -> Tensor
    composite: where(n == 0, 0, 2 * a * _eval_gegenbauer(_degree_below(n), a + 1, self))
    samples: ["tensor([0, 1, 4]), tensor([1, 1, 2]), rand(3, low=-1, high=1)"]

  - name: _degree_below(Tensor self) -> Tensor
    composite: where(self == 0, self, self - 1)
    kind: pointwise

  - name: _eval_legendre(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_legendre(n, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    self: grad * _gegenbauer_slope(maximum(n, -n - 1), full((), 0.5, dtype=self.dtype), self)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([-3, 0, 4]), rand(3, low=-1, high=1)"]

  - name: _eval_chebyt(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_chebyt(n, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    self: grad * n * _eval_chebyu(n - 1, self)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([-3, 0, 4]), rand(3, low=-1, high=1)"]

  - name: _eval_chebyu(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_chebyu(n, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    self: |
      degree = where(n == -1, 0, maximum(n, -n - 2))
      return grad * sign(n + 1) * _gegenbauer_slope(degree, full((), 1, dtype=self.dtype), self)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([-4, -1, 0, 4]), rand(4, low=-1, high=1)"]

  - name: _eval_genlaguerre(Tensor n, Tensor a, Tensor self) -> Tensor
    forward: sp.eval_genlaguerre(n, a, self)
    n: not_implemented("a polynomial has no derivative here in its degree")
    a: not_implemented("scipy.special.eval_genlaguerre has no derivative here in its parameter")
    self: -grad * where(n == 0, 0, _eval_genlaguerre(_degree_below(n), a + 1, self))
    kind: pointwise
    promote: float(a, self)
    samples: ["tensor([0, 1, 4]), rand(3), randn(3)"]

  - name: _eval_hermite(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_hermite(n, self)
    n: non_differentiable
    self: grad * 2 * n * _eval_hermite(_degree_below(n), self)
    kind: pointwise
    samples: ["tensor([0, 1, 4]), randn(3)"]

  - name: _eval_hermitenorm(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_hermitenorm(n, self)
    n: non_differentiable
    self: grad * n * _eval_hermitenorm(_degree_below(n), self)
    kind: pointwise
    samples: ["tensor([0, 1, 4]), randn(3)"]

  - name: _eval_laguerre(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_laguerre(n, self)
    composite: _eval_genlaguerre(n, 0.0, self)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  - name: _eval_chebyc(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_chebyc(n, self)
    composite: 2 * _eval_chebyt(n, self / 2)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  - name: _eval_chebys(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_chebys(n, self)
    composite: _eval_chebyu(n, self / 2)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  - name: _eval_sh_chebyt(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_sh_chebyt(n, self)
    composite: _eval_chebyt(n, 2 * self - 1)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  - name: _eval_sh_chebyu(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_sh_chebyu(n, self)
    composite: _eval_chebyu(n, 2 * self - 1)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  - name: _eval_sh_legendre(Tensor n, Tensor self) -> Tensor
    forward: sp.eval_sh_legendre(n, self)
    composite: _eval_legendre(n, 2 * self - 1)
    kind: pointwise
    promote: float(self)
    samples: ["tensor([0, 3]), rand(2, low=0.1, high=0.9)"]

  # P(m, v) is a Gegenbauer function times (1 - x²) ** (m / 2), a form that holds at the ends too.
  - name: _lpmv(Tensor m, Tensor degree, Tensor self) -> Tensor
    forward: sp.lpmv(m, degree, self)
    m: non_differentiable
    degree: not_implemented("a polynomial has no derivative here in its degree")
    self: |
      k, v, rest = m.abs().to(self.dtype), maximum(degree, -degree - 1), (1 - self) * (1 + self)
      vanishes = (v < k) & (v == floor(v))
      v = where(vanishes, k, v)
      size = 2**k * _poch(full_like(k, 0.5), k) * where(m < 0, 1 / _poch(v - k + 1, 2 * k), _cosdg(180 * k))
      inner = rest ** (k / 2) * _gegenbauer_slope(v - k, k + 0.5, self)
      outer = k * self * rest ** where(k == 0, 0, k / 2 - 1) * _eval_gegenbauer(v - k, k + 0.5, self)
      return grad * where(vanishes | result.isnan(), 0 * result, size * (inner - outer))
    kind: pointwise
    promote: float(degree, self)
    samples: ["tensor([0, 1, -2, 3]), tensor([2.0, 3.0, 4.0, 2.0]), rand(4, low=-0.9, high=0.9)"]

  # Only their signs are used, which each of LAPACK's drivers chooses for itself.
  - name: _scipy_eigenvectors(Tensor[] matrices, bool lower, str driver, int[]? by_index, float[]? by_value, int problem=1) -> Tensor
    forward: kernels.drivers.eigenvectors(matrices, lower, driver, by_index, by_value, problem)
    output_differentiability: [false]
    axes: (n n) -> (n ?)
    samples: ["[randn(3, 3)], True, '', (0, 1), None"]

  - name: _tridiagonal_vectors(Tensor self, Tensor beside, str select, float[]? bounds, str driver) -> Tensor
    forward: kernels.drivers.tridiagonal_vectors(self, beside, select, bounds, driver)
    output_differentiability: [false]
    axes: (n), (_) -> (n ?)
    samples: ["randn(3), randn(2), 'i', (0, 1), 'auto'"]

  # A check that a trace keeps: it hands the mask on, or raises if any of it is true.
  - name: _never(Tensor self, str message) -> Tensor
    forward: |
      if self.any():
          raise ValueError(message)
      return self
    output_differentiability: [false]
    axes: ...
    samples: ["tensor([False]), 'unreachable'"]

systems:
  # What SciPy's structured solvers reach. The solve of a derivative is `checked` for singularity.
  - name: _banded_solve(Tensor self, Tensor other, int above, bool adjoint=False, bool checked=False, bool definite=False) -> Tensor
    forward: kernels.systems.banded(self, other, above, adjoint, checked, definite)
    self, other: |
      back = _banded_solve(self, grad, above, not adjoint, True)
      if not grad_input_mask[0]:
          return None, back
      if adjoint:
          return -_band_products(result, back, self.shape[0], above), back
      return -_band_products(back, result, self.shape[0], above), back
    factors: [other]
    promote: same
    axes: (_ n), (n k) -> other=(n k)
    complex: true
    samples:
      - 0.3 * randn(4, 5) + 3 * eye(4)[:, 1:2], randn(5, 2), 1
      - 0.3 * randn(3, 4) + 3 * eye(3)[:, 2:], randn(4, 1), 2, True

  # Some diagonals of `self @ other.mH`, each under its column, from the one `above` the main one down.
  - name: _band_products(Tensor self, Tensor other, int count, int above) -> Tensor
    composite: |
      n, k = self.shape
      padded = cat([new_zeros(self, [above, k]), self, new_zeros(self, [count - 1 - above, k])])
      return stack([sum(padded[at : at + n] * other.conj(), [-1]) for at in range(count)])
    complex: true
    samples: ["randn(4, 2), randn(4, 2), 3, 1"]

  # `self[n - 1 + i - j]` is the element (i, j).
  - name: _toeplitz_solve(Tensor self, Tensor other, bool checked=False) -> Tensor
    forward: kernels.systems.toeplitz(self, other, checked)
    self, other: |
      back = _toeplitz_solve(flip(self, [0]).conj(), grad, True)
      if not grad_input_mask[0]:
          return None, back
      turned = flip(result, [0]).conj()
      lags = [_convolve(back[:, at], turned[:, at], True) for at in range(result.shape[1])]
      return -sum(stack(lags), [0]), back
    factors: [other]
    promote: same
    axes: (_), (n k) -> other=(n k)
    complex: true
    samples: ["0.3 * randn(5) + 3 * eye(5)[2], randn(3, 2)"]

  # In the sparse entries, `self` holds the matrix's entries. Repeated ones are added.
  - name: _sparse_product(Tensor self, Tensor rows, Tensor columns, Tensor other, int size) -> Tensor
    composite: |
      terms = self[:, None] * index_select(other, 0, columns)
      return index_add(new_zeros(terms, [size, other.shape[1]]), 0, rows, terms)
    complex: true
    samples: ["randn(3), tensor([0, 1, 0]), tensor([0, 1, 1]), randn(2, 3), 2"]

  # Some elements of `self @ other.mH`.
  - name: _sampled_product(Tensor self, Tensor other, Tensor rows, Tensor columns) -> Tensor
    composite: sum(index_select(self, 0, rows) * index_select(other, 0, columns).conj(), [-1])
    complex: true
    samples: ["randn(2, 3), randn(2, 3), tensor([0, 1, 0]), tensor([0, 1, 1])"]

  - name: _sparse_solve(Tensor self, Tensor rows, Tensor columns, Tensor other, str options="{}", bool adjoint=False, str check="") -> Tensor
    forward: kernels.sparse.solve((self, rows, columns), other, options, adjoint, check)
    self, other: |
      again = check if check == "eigenvector" else "derivative"
      back = _sparse_solve(self, rows, columns, grad, options, not adjoint, again)
      if not grad_input_mask[0]:
          return None, back
      return -_sampled_product(result if adjoint else back, back if adjoint else result, rows, columns), back
    rows: non_differentiable
    columns: non_differentiable
    factors: [other]
    promote: same(self, other)
    axes: (m), (m), (m), (n k) -> other=(n k)
    complex: true
    samples:
      - rand(4, low=1, high=2), tensor([0, 1, 0, 1]), tensor([0, 1, 1, 1]), randn(2, 3)
      - rand(3, low=1, high=2), tensor([0, 1, 0]), tensor([0, 1, 1]), randn(2, 1), "{}", True

  - name: _incomplete(Tensor self) -> Tensor
    forward: self
    self: not_implemented("an incomplete factorisation has none, and can only be a preconditioner")
    result: self_t * math.nan
    axes: ...
    complex: true

  # The answer depends neither on the preconditioner, which is another matrix, nor on the start.
  - name: _iterative_solve(Tensor self, Tensor rows, Tensor columns, Tensor other, Tensor[] preconditioner, Tensor[] start, str method, str options, bool adjoint=False) -> (Tensor x, Tensor info)
    forward: kernels.sparse.iterate((self, rows, columns), other, preconditioner, start, method, options, adjoint)
    self, other: |
      first = start if len(start) == 2 else [other, info]
      back = _iterative_solve(self, rows, columns, grad, preconditioner, first, method, options, not adjoint)[0]
      if not grad_input_mask[0]:
          return None, back
      return -_sampled_product((x if adjoint else back)[:, None], (back if adjoint else x)[:, None], rows, columns), back
    rows: non_differentiable
    columns: non_differentiable
    preconditioner: non_differentiable
    start: non_differentiable
    output_differentiability: [true, false]
    axes: (m), (m), (m), (n), (*_), (*_) -> (n), (1)
    dtype: [other, int64]
    complex: true
    samples:
      - |
        rand(3, low=1, high=2), tensor([0, 1, 0]), tensor([0, 1, 1]), randn(2), [], [], "gmres", '{"rtol": 1e-13}'

  # For each eigenpair, the y with (A - w M) y = r and v M y = 0, where r is a column of `sides` less
  # its part along M v. One more entry where v is largest makes A - w M regular, and keeps a solution.
  # Where a column is zero, y does not move with the matrices. That keeps NaN from an unused pair out.
  - name: _beside_eigenvectors(Tensor self, Tensor rows, Tensor columns, Tensor mass, Tensor mass_rows, Tensor mass_columns, Tensor values, Tensor vectors, Tensor sides, bool adjoint) -> Tensor
    composite: |
      weighted = _sparse_product(mass, mass_rows, mass_columns, vectors, vectors.shape[0])
      used = (sides != 0).any(0)
      normal = sides - where(used, weighted, weighted.detach()) * sum(where(used, vectors, vectors.detach()).conj() * sides, [0])
      peaks = argmax(abs(vectors), 0)
      extra = _magnitude(self[None])[0].to(self.dtype)
      solved = []
      for at in range(vectors.shape[1]):
          shifted = cat([self, -values[at] * mass, extra])
          shifted = where(used[at], shifted, shifted.detach())
          down = cat([rows, mass_rows, peaks[at : at + 1]])
          across = cat([columns, mass_columns, peaks[at : at + 1]])
          solved = solved + [_sparse_solve(shifted, down, across, normal[:, at : at + 1], "{}", adjoint, "eigenvector")]
      found = cat(solved, 1)
      return found - vectors * sum(weighted.conj() * found, [0])
    complex: true
    samples:
      - tensor([1.0, 3.0], dtype=np.float64), arange(2), arange(2), rand(2, low=1, high=1.2), arange(2), arange(2), rand(1, high=0.5), 0.1 * rand(2, 1) + eye(2)[:, :1], randn(2, 1), True

  # Some eigenpairs of two Hermitian matrices. Only `result` can leave an unused vector without error.
  - name: _sparse_eigh(Tensor self, Tensor rows, Tensor columns, Tensor mass, Tensor mass_rows, Tensor mass_columns, Tensor start, Tensor? shift, int k, str options) -> (Tensor values, Tensor vectors)
    forward: kernels.sparse.eigenpairs((self, rows, columns), (mass, mass_rows, mass_columns), start, shift, k, options)
    self, mass: |
      if grads[1] is None:
          left = vectors * grads[0]
          for_mass = -left * values
      else:
          left = vectors * grads[0] - _beside_eigenvectors(self, rows, columns, mass, mass_rows, mass_columns, values, vectors, grads[1], True)
          for_mass = -left * values - vectors * sum(vectors.conj() * grads[1], [0]).real / 2
      return _sampled_product(left, vectors, rows, columns), _sampled_product(for_mass, vectors, mass_rows, mass_columns)
    result: |
      heavier = _sparse_product(mass_t, mass_rows, mass_columns, vectors, vectors.shape[0])
      moved = _sparse_product(self_t, rows, columns, vectors, vectors.shape[0]) - heavier * values
      turns = _beside_eigenvectors(self, rows, columns, mass, mass_rows, mass_columns, values, vectors, moved, False)
      return sum(vectors.conj() * moved, [0]).real, -turns - vectors * sum(vectors.conj() * heavier, [0]).real / 2
    rows: non_differentiable
    columns: non_differentiable
    mass_rows: non_differentiable
    mass_columns: non_differentiable
    start: non_differentiable
    shift: non_differentiable
    promote: same(self, mass, start)
    axes: (m), (m), (m), (p), (p), (p), (n), (1) -> (k), (n k)
    dtype: [real, same]
    complex: true
    samples:
      - |
        rand(5) + tensor([1.0, 3, 5, 7, 0]), tensor([0, 1, 2, 3, 0]), tensor([0, 1, 2, 3, 3]), rand(4, low=1, high=1.2), arange(4), arange(4), rand(4), None, 1, '{"has_mass": true}'
    verify_through: |
      both, weights = cat([self, self.conj()]), mass + mass.conj()
      values, vectors = _sparse_eigh(both, cat([rows, columns]), cat([columns, rows]), weights, mass_rows, mass_columns, start, shift, k, options)
      return values, vectors * vectors[3].conj()

  - name: _exp_product(Tensor self, Tensor rows, Tensor columns, Tensor other) -> Tensor
    forward: kernels.sparse.exponential((self, rows, columns), other)
    self: _exp_slopes(self, rows, columns, grad, other)
    other: _exp_product(self.conj(), columns, rows, grad)
    rows: non_differentiable
    columns: non_differentiable
    factors: [other]
    promote: same(self, other)
    axes: (m), (m), (m), (n k) -> other=(n k)
    complex: true
    samples: ["3 * randn(3), tensor([0, 1, 0]), tensor([0, 0, 1]), randn(2, 2)"]

  # The gradient of `<left, exp(A) @ right>` in A's entries. The derivative of exp(A) along G is the
  # corner of the exponential of [[A, G], [0, A]], which is sparse again.
  - name: _exp_slopes(Tensor self, Tensor rows, Tensor columns, Tensor left, Tensor right) -> Tensor
    forward: kernels.sparse.exponential_slopes((self, rows, columns), left, right)
    self, left, right: |
      n, m = left.shape[0], self.shape[0]
      scale = _magnitude(grad[None])[0]
      block = cat([self, self, grad / scale])
      down = cat([rows, rows + n, rows])
      across = cat([columns, columns + n, columns + n])
      above = cat([left, zeros_like(left)])
      below = cat([zeros_like(right), right])
      slopes = _exp_slopes(block, down, across, above, below)
      for_left = _exp_product(block, down, across, below)[:n]
      for_right = _exp_product(block.conj(), across, down, above)[n:]
      return (slopes[:m] + slopes[m : 2 * m]) * scale, for_left * scale, for_right * scale
    rows: non_differentiable
    columns: non_differentiable
    promote: same(self, left, right)
    axes: (m), (m), (m), (n k), (n k) -> self=(m)
    complex: true
    samples: ["randn(3), tensor([0, 1, 0]), tensor([0, 0, 1]), randn(2, 1), randn(2, 1)"]

  # The X with `self @ X + X @ right = constant`.
  - name: _sylvester(Tensor self, Tensor right, Tensor constant, bool checked=False) -> Tensor
    forward: kernels.systems.sylvester(self, right, constant, checked)
    self, right, constant: |
      back = _sylvester(self.mH, right.mH, grad, True)
      return -matmul(back, result.mH), -matmul(result.mH, back), back
    factors: [constant]
    promote: same
    axes: ... (m m), ... (n n), ... (m n) -> ... (m n)
    complex: true
    samples:
      - 0.3 * randn(2, 2) + 2 * eye(2), 0.3 * randn(3, 3), randn(2, 3)
      - 0.3 * randn(2, 1, 1) + 2, 0.3 * randn(2, 2), randn(1, 2)

  # The U of `self = U @ P`, for no fewer rows than columns. It is smooth where singular values meet.
  - name: _unitary_factor(Tensor self) -> Tensor
    forward: kernels.systems.unitary_factor(self)
    self: |
      stretch = matmul(result.mH, self)
      inside = matmul(result.mH, grad)
      turn = matmul(result, _sylvester(stretch, stretch, inside - inside.mH, True))
      if self.shape[-1] == self.shape[-2]:
          return turn
      return turn + matmul(grad - matmul(result, inside), linalg_inv(stretch))
    axes: ... (m n)
    complex: true
    samples: ["0.3 * randn(2, 2) + eye(2)", "0.3 * randn(2, 3, 2) + eye(3)[:, :2]"]

  # The X with `X = self @ X @ self.mH + constant`, by Cayley's transform.
  - name: _discrete_lyapunov(Tensor self, Tensor constant) -> Tensor
    composite: |
      identity = eye(self.shape[0], dtype=self.dtype)
      inverse = linalg_inv(self + identity)
      turned = identity - 2 * inverse
      return _sylvester(turned, turned.mH, -2 * matmul(matmul(inverse, constant), inverse.mH))
    complex: true
    samples: ["0.2 * randn(2, 2), randn(2, 2)"]

  # The gain is optimal, so to first order it may be held fixed. That leaves a Lyapunov equation.
  - name: _riccati(Tensor self, Tensor b, Tensor q, Tensor r, Tensor s, bool discrete, bool balanced=True) -> Tensor
    forward: kernels.systems.riccati(self, b, q, r, s, discrete=discrete, balanced=balanced)
    self, b, q, r, s: |
      seen = matmul(b.mH, result)
      weight = r + matmul(seen, b) if discrete else r
      gain = linalg_solve(weight, (matmul(seen, self) if discrete else seen) + s.mH)
      loop = self - matmul(b, gain)
      given = (grad + grad.mH) / 2
      back = _discrete_lyapunov(loop, given) if discrete else _sylvester(loop, loop.mH, -given, True)
      by_loop = 2 * matmul(matmul(result, loop) if discrete else result, back)
      pulled = matmul(back, gain.mH)
      return by_loop, -matmul(by_loop, gain.mH), back, matmul(gain, pulled), -2 * pulled
    promote: same
    axes: (n n), (n m), (n n), (m m), (n m) -> (n n)
    complex: true
    samples:
      - 0.3 * randn(2, 2) - eye(2), randn(2, 1), eye(2, dtype=np.float64) + 0.1 * randn(2, 2), rand(1, 1, low=1, high=2), 0.1 * randn(2, 1), False
      - 0.3 * randn(2, 2), randn(2, 1), eye(2, dtype=np.float64) + 0.1 * randn(2, 2), rand(1, 1, low=1, high=2), 0.1 * randn(2, 1), True
    verify_through: _riccati(self, b, matmul(q, q.mH), matmul(r, r.mH), s, discrete)

  - name: _recursive_filter(Tensor self, Tensor feedback) -> Tensor
    forward: kernels.systems.recursive_filter(self, feedback)
    self, feedback: |
      back = flip(_recursive_filter(flip(grad, [0]), feedback.conj()), [0])
      if not grad_input_mask[1]:
          return back, None
      return back, -sum(_band_products(back, result, feedback.shape[0], 0), [-1])
    factors: [self]
    promote: same
    axes: (n k), (_) -> self=(n k)
    complex: true
    samples: ["randn(5, 2), 0.2 * randn(3) + eye(3)[0]"]

  # The filter is symmetric, once the ends that a mirror does not repeat count half.
  - name: _spline_filter(Tensor self, int order, str mode) -> Tensor
    forward: kernels.systems.spline_filter(self, order, mode)
    self: |
      n = self.shape[-1]
      if mode != "mirror" or n < 2:
          return _spline_filter(grad, order, mode)
      counts = cat([new_ones(grad, [1]), 2 * new_ones(grad, [n - 2]), new_ones(grad, [1])])
      return _spline_filter(grad / counts, order, mode) * counts
    kind: linear
    axes: ... (n)
    samples: ["randn(2, 4), 3, 'mirror'", "randn(4), 4, 'grid-wrap'", "randn(12), 2, 'reflect'"]
