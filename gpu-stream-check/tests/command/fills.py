"""Has two races, each many times over."""

from ctypes import CDLL, byref, c_size_t, c_uint64, c_void_p

cuda = CDLL("libcuda.so.1")
context, first, second, buffer = c_void_p(), c_void_p(), c_void_p(), c_uint64()


def fill(stream: c_void_p) -> None:
    assert cuda.cuMemsetD8Async(buffer, 1, c_size_t(64), stream) == 0  # Line: fill.


assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
# Both names give one driver.
assert CDLL("libcuda.so").cuStreamCreate(byref(first), 1) == 0
assert cuda.cuStreamCreate(byref(second), 1) == 0
assert cuda.cuMemAlloc_v2(byref(buffer), c_size_t(64)) == 0
for _ in range(10):
    fill(first)  # Line: first.
    fill(second)  # Line: second.
    assert cuda.cuCtxSynchronize() == 0
    fill(first)  # Line: third.
    fill(second)  # Line: fourth.
    assert cuda.cuCtxSynchronize() == 0
