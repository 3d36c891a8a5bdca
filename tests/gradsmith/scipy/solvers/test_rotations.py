import inspect

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gradsmith import func

POINTS = np.random.default_rng(0).normal(size=(4, 3))
FIXED = Rotation.from_rotvec([0.3, -2, 1])


def turn(p):
    return Rotation.from_rotvec(p) * Rotation.from_euler("zyx", p**2)


def aligned(p):
    best, misfit = Rotation.align_vectors(POINTS, turn(p).apply(POINTS) + p, np.r_[p, 1])
    return best.as_matrix() + misfit


USES = {
    "mean": lambda p: Rotation.concatenate([turn(p), FIXED]).mean(p[:2]).as_rotvec(),
    "undone": lambda p: (Rotation.from_rotvec(5 * p) ** -1).as_quat(),
    "aligned": aligned,
    "parameters": lambda p: (Rotation.from_mrp(p) * FIXED).as_mrp(),
    "matrices": lambda p: Rotation.from_matrix(
        Rotation.from_rotvec(POINTS * p * 3).as_matrix()
    ).as_quat(),
    "apply": lambda p: turn(p).apply(POINTS) + FIXED.apply(POINTS * p, inverse=True),
    "quaternions": lambda p: Rotation.from_quat(np.r_[-1, p], scalar_first=True).as_quat(True),
    "several": lambda p: (FIXED * Rotation.from_rotvec(40 * POINTS * p, True))[1:]
    .inv()
    .as_matrix(),
    "vectors": lambda p: (turn(p) * FIXED).as_rotvec() + (turn(p) ** p[0]).magnitude(),
    "near the identity": lambda p: (Rotation.from_rotvec(p - [0.8, 0.6, 0.2]) ** 2).as_rotvec(),
    "angles": lambda p: np.array([turn(p).as_euler(s) for s in ("xyz", "XZY", "zxz", "ZYZ")]),
    "one axis": lambda p: Rotation.from_euler("Y", 50 * p[0], degrees=True).apply(p),
    "a rotation's matrix": lambda p: Rotation.from_matrix(turn(p).as_matrix()).as_quat(),
    "any matrix": lambda p: Rotation.from_matrix(np.eye(3) + POINTS[:3] * p / 5).as_rotvec(),
}


@pytest.mark.parametrize("name", USES)
def test_rotations(name, agrees):
    if name == "vectors" and not inspect.isfunction(Rotation.__mul__):
        pytest.skip("this SciPy's compiled class rounds powers to float32")
    agrees(USES[name], [0.8, 0.6, 0.2], h=1e-3, second=name in ("apply", "a rotation's matrix"))


def test_what_has_no_derivative_says_why():
    with pytest.raises(RuntimeError, match="gimbal"):
        func.grad(lambda a: Rotation.from_euler("z", a).as_euler("zxz")[0])(1.0)
    with pytest.raises(TypeError, match="reduce"):
        func.grad(lambda p: Rotation.from_rotvec(p).reduce().magnitude())(POINTS)


@pytest.mark.parametrize("name", ["any matrix"])
def test_compiled_and_exported(name, compiles):
    compiles(USES[name])
