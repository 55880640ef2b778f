import numpy

from planted import loops
from rawguard.runtime import check_outputs


def at(array):
    return array.ctypes.data


def sound(x):
    x, out = numpy.ascontiguousarray(x), numpy.empty(x.shape, "float32")
    loops.twice(at(x), at(out), x.size)
    return out


def ignores_strides(x):
    out = numpy.empty(x.shape, "float32")
    loops.twice(at(x), at(out), x.size)  # unchecked-strides: x transposed in memory
    return out


def overruns(x):
    x, out = numpy.ascontiguousarray(x), numpy.empty(x.shape, "float32")
    loops.twice(at(x), at(out), -(-x.size // 8) * 8)  # out-of-bounds: on a batch of 7 rows
    return out


def leaves_a_tail(x):
    x, out = numpy.ascontiguousarray(x), numpy.empty(x.shape, "float32")
    loops.twice(at(x), at(out), x.size // 8 * 8)  # unwritten-memory: returns unwritten memory
    return out


def adds_to_garbage(x):
    x, out = numpy.ascontiguousarray(x), numpy.empty(x.shape, "float32")
    loops.twice(at(x), at(out), x.size, 1, True)  # unwritten-memory: reads unwritten memory
    return out


def sound_into(x, out):
    check_outputs([out], [x])
    x, dense = numpy.ascontiguousarray(x), numpy.ascontiguousarray(out)
    loops.twice(at(x), at(dense), x.size)
    out[...] = dense


def loses_its_write(x, out):
    check_outputs([out], [x])
    x, out = numpy.ascontiguousarray(x), numpy.ascontiguousarray(out)
    loops.twice(at(x), at(out), x.size)  # lost-write: leaves out as it was


def allows_overlap(x, out):
    assert x.flags.c_contiguous and out.flags.c_contiguous
    loops.twice(at(x), at(out), x.size)  # overlapping-output: out overlapping x
