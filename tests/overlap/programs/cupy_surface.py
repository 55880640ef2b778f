"""What a program may rely on about the CuPy objects that `rawguard run` replaces."""

import inspect
import pickle
import sys

import cupy
import numpy
from cupyx.scipy import ndimage

assert isinstance(cupy.add, cupy.ufunc) and cupy.abs is cupy.absolute
assert (cupy.divmod.nin, cupy.divmod.nout, cupy.add.__name__) == (
    2,
    2,
    "cupy_add",
) and "ff->f" in cupy.add.types
assert list(inspect.signature(cupy.take).parameters) == ["a", "indices", "axis", "out"]
assert all(
    pickle.loads(pickle.dumps(function)) is function for function in (cupy.take, cupy.max, ndimage.shift)
)
twice = cupy.ElementwiseKernel("T a", "T b", "b = 2 * a", "twice")
assert isinstance(twice, cupy.ElementwiseKernel) and type(twice).__name__ == "ElementwiseKernel"

if sys.argv[1:] == ["compute"]:
    import cupyx.scipy.signal
    import cupyx.scipy.sparse

    @cupy.fuse()
    def fused(a, b):
        a += cupy.sqrt(b)
        return cupy.sum(cupy.multiply(a, b), axis=0)

    x = cupy.arange(64.0).reshape(8, 8)
    large = cupy.arange(2.0**20)
    sparse = cupyx.scipy.sparse.csr_matrix(x)
    cupy.add.at(x, cupy.array([0, 0]), 1)
    results = [
        fused(x.copy(), x),
        numpy.add(x, 1, out=x),
        cupy.add.reduce(x),
        cupy.multiply.outer(x[0], x[1]),
        twice(x),
        x @ x,
        large[large > 9],  # these scan in place
        cupy.nonzero(large)[0],
        cupy.unique(large),
        sparse.maximum(sparse).toarray(),
        cupy.linalg.solve(x + 100 * cupy.eye(8), x),
        cupy.fft.fft(x).real,
        cupy.pad(x, 9, "wrap"),
        ndimage.gaussian_filter(x, 1, output=x),
        cupyx.scipy.signal.convolve2d(x, x),
    ]
    print([round(float(result.sum()), 6) for result in results])
