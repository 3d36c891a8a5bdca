"""The namespace that `__array_namespace__` gives, held to the array API standard's rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradsmith as gs
import gradsmith.array_api as xp

VALUES = np.array([[3.0, 1.0, 3.0], [2.0, 0.5, 4.0]])
CALLS = """
    arange(1,7,2,dtype=xp.float32) asarray([[1,2]],device="cpu") empty((2,0)) eye(2,3,k=1)
    full((2,),1.5) full_like(x,2) linspace(0,1,3,endpoint=False) meshgrid(x[0],x[1],indexing="ij")
    ones_like(x,dtype=xp.int8) tril(x,k=1) zeros(3,device="cpu") astype(x,xp.int16,copy=False)
    broadcast_arrays(x,x[0]) broadcast_to(x,(2,2,3)) concat([x,x],axis=None) expand_dims(x,axis=1)
    flip(x,axis=0) moveaxis(x,0,1) permute_dims(x,(1,0)) repeat(x,2,axis=1) reshape(x,(-1,),copy=True)
    roll(x,1,axis=1) squeeze(x[:1],axis=0) stack([x,x],axis=-1) tile(x,(2,1)) unstack(x,axis=1)
    argmax(x,axis=1,keepdims=True) count_nonzero(x) nonzero(x>1) where(x>1,x,0.0) unique_all(x)
    searchsorted(x[0,1:],x[1],side="right") unique_counts(x) unique_inverse(x) cumulative_sum(x,axis=1,include_initial=True)
    max(x,axis=(0,1)) prod(x,dtype=xp.float32) std(x,correction=1) var(x,axis=0,keepdims=True)
    all(x>0,axis=0) diff(x,axis=1,n=2) take(x,xp.asarray([2,0]),axis=1) clip(x,min=1.0,max=3.0)
    atan2(x,x[0]) pow(x,2) bitwise_invert(x>1) matrix_transpose(x) tensordot(x,x,axes=2) vecdot(x,x,axis=0)
    linalg.cholesky(x@x.mT,upper=True) linalg.cross(x,x[0]) linalg.matrix_norm(x,ord=1) linalg.outer(x[0],x[1])
    linalg.pinv(x,rtol=1e-9) linalg.svd(x,full_matrices=False) linalg.vector_norm(x,axis=(0,1),ord=3)
    linalg.slogdet(x@x.mT) linalg.trace(x,offset=1) fft.rfftn(x,s=(2,4),axes=(0,1)) fft.fftfreq(4,d=0.5)
""".split()


@pytest.mark.parametrize("call", CALLS)
def test_each_function_gives_numpy_s_values_in_differentiable_arrays(call):
    ours = eval(f"xp.{call}", {"xp": xp, "x": xp.asarray(VALUES)})
    theirs = eval(f"xp.{call}", {"xp": np, "x": VALUES})
    pairs = zip(ours, theirs, strict=True) if isinstance(theirs, tuple | list) else [(ours, theirs)]
    for found, expected in pairs:
        assert found.__array_namespace__() is xp
        assert found.dtype == np.asarray(expected).dtype
        assert_allclose(np.asarray(found), expected, 1e-12, 1e-14, strict=True)


def test_a_descending_sort_is_stable():
    x = xp.asarray(VALUES)
    assert_array_equal(np.asarray(xp.argsort(x, descending=True)), [[0, 2, 1], [2, 0, 1]])
    assert_array_equal(np.asarray(xp.sort(x, axis=0, descending=True)), [[3, 1, 4], [2, 0.5, 3]])


def test_an_array_that_the_namespace_makes_takes_differentiated_values():
    def filled(x):
        space = x.__array_namespace__()
        u = space.zeros(3, dtype=x.dtype, device=x.device)
        u[1:] = space.asarray(x) ** 2
        return space.sum(u)

    assert_allclose(gs.func.grad(filled)(np.array([1.0, 2.0])), [2, 4])


def test_another_device_is_refused():
    with pytest.raises(ValueError, match="only device"):
        xp.zeros(3, device="gpu")
