"""The little that these programs need of the driver's API."""

import ctypes
import sys

cuda = ctypes.CDLL("libcuda.so.1")
context, kernel, stream, event = (ctypes.c_void_p() for _ in range(4))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuModuleGetFunction(ctypes.byref(kernel), None, b"work")
cuda.cuStreamCreate(ctypes.byref(stream), 0)
cuda.cuEventCreate(ctypes.byref(event), 0)


def arguments(blocks=1, microseconds=1):
    """Those of cuLaunchKernel. The caller makes the call itself, so that its line is the innermost."""
    duration = ctypes.pointer(ctypes.pointer(ctypes.c_uint(microseconds)))
    return kernel, blocks, 1, 1, 1, 1, 1, 0, stream, duration, None


def run_named(programs):
    programs[sys.argv[1]](*sys.argv[2:])
