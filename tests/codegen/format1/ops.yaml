# `first_pack` was generated from this in format 1. It stands for the packs that users have
# committed, so it is never generated again.
imports: ["import scipy.special as sp"]

stored:
  - name: wave(Tensor self, Tensor amplitude, float rate=1.0) -> Tensor
    forward: amplitude * np.sin(rate * self)
    self: grad * amplitude * rate * cos(rate * self)
    amplitude: grad * np.sin(rate * self)
    kind: pointwise
    variants: [inplace, out]

  - name: both(Tensor self) -> (Tensor twice, Tensor logarithm)
    forward: 2 * self, np.log(self)
    self: 2 * grads[0] + grads[1] / self

  - name: airy_ai(Tensor self) -> Tensor
    forward: sp.airy(self)[0]
    self: grad * sp.airy(self)[1]

  - name: total(Tensor[] parts, Tensor? weight=None) -> Tensor
    forward: sum(part.sum() for part in parts) * (1 if weight is None else weight)
    parts: "[(grad if weight is None else grad * weight) + zeros_like(part) for part in parts]"
    weight: not_implemented("it is a constant")

  - name: backwards(Tensor self) -> Tensor
    forward: self[::-1]
    self: backwards(grad)
    kind: view

  - name: gram(Tensor self) -> Tensor
    composite: einsum("i,j->ij", self, self)
