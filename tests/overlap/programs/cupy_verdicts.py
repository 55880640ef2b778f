"""CuPy calls on arrays with no memory, whose kernels are left out. `# fault` marks the lines to report."""

import inspect
import types

import cupy
from cupyx.scipy import ndimage


def skip_kernels(*wrappers):
    """Makes each watched function call nothing in place of the function that it wraps."""
    for wrapper in wrappers:
        assert inspect.unwrap(wrapper) is not wrapper
        for cell in wrapper.__closure__:
            if cell.cell_contents is wrapper.__wrapped__:
                cell.cell_contents = lambda *args, **kwargs: args[0]


def array(address, shape, dtype="f", strides=None):
    memory = cupy.cuda.UnownedMemory(address, 2**20, None, device_id=0)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


skip_kernels(cupy.ndarray.__setitem__, cupy.ndarray.__iadd__, cupy.ndarray.take, type(cupy.matmul).__call__)
skip_kernels(cupy.take, cupy.copyto, cupy.concatenate, cupy.sum, cupy.cumsum, cupy.put, ndimage.shift)
cupy.divmod._original = cupy.add._original = lambda *args, **kwargs: None

x, v, y = array(2**30, (8, 8)), array(2**30, (64,)), array(2**31, (8, 8))
rows, mask = array(2**32, (8,), "l"), array(2**33, (8, 8), "?")
expanded = array(2**30, (8, 8), strides=(0, 4))
last_rows = array(2**34, (2,), "l")

CONTENTS = {rows.data.ptr: [7, 6, 5, 4, 3, 2, 1, 0], last_rows.data.ptr: [6, -1]}
cupy.ndarray.tolist = lambda self: CONTENTS[self.data.ptr]
cupy.cuda.get_current_stream = lambda: types.SimpleNamespace(is_capturing=lambda: False)

v[3:] = v[:-3]  # fault
x[:, 1:] = x[:, :-1]
v[:] = v
x[rows] = x  # fault
x[rows] = x[0]
x[last_rows] = x[:2]
x[last_rows] = x[5:7]  # fault
x[0], x[1] = x[1], x[0]  # fault
expanded[0] = 1  # fault
x[rows, :4] = x[:, 4:]
expanded[mask] = 1  # fault
expanded[...] = 1
expanded[...] = y[0]
expanded[...] = y  # fault
expanded += y  # fault
x += x.T
cupy.add(y, y, out=expanded)  # fault
cupy.add(x.T, y, x)
cupy.divmod(y, 3, x, x)  # fault
cupy.matmul(y, y, out=expanded)  # fault
cupy.matmul(x, y, out=x)
cupy.copyto(v[3:], v[:-3])  # fault
cupy.copyto(x[1:].T, x[:-1].T)  # fault
cupy.copyto(v[3:], v[:-3], where=mask.ravel()[3:])
cupy.take(x, rows, axis=0, out=x)  # fault
x.take(rows, 0, x)  # fault
cupy.take(x, rows, 0, y)
cupy.put(v, rows, v[:8])  # fault
cupy.concatenate((x[4:], x[:4]), out=x)  # fault
cupy.concatenate((x[:4], y[:4]), out=x)
cupy.sum(x, 1, out=x[0])  # fault
cupy.cumsum(v[:-3], out=v[3:])
ndimage.shift(x, 1, x, order=1)  # fault
ndimage.shift(x, 1, output=x, prefilter=False)  # fault
ndimage.shift(x, 1, output=x)
ndimage.shift(x.T, 1, output=x.T, order=1)
