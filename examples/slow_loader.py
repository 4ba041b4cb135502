"""A training loop whose GPU waits for its data. It needs only NVIDIA's driver.

cuwake run -o logs -- python slow_loader.py && cuwake report logs
"""

import ctypes
import time
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
context, module, kernel, event = (ctypes.c_void_p() for _ in range(4))
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuModuleLoadData(ctypes.byref(module), Path(__file__).with_name("spin.ptx").read_bytes()) == 0
assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"spin") == 0
assert cuda.cuEventCreate(ctypes.byref(event), 0) == 0


def load_batch() -> None:
    time.sleep(0.02)


def train_step() -> None:
    microseconds = ctypes.pointer(ctypes.pointer(ctypes.c_uint(2000)))
    for _ in range(3):
        assert cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, microseconds, None) == 0
    assert cuda.cuEventRecord(event, None) == 0
    assert cuda.cuEventSynchronize(event) == 0


for _ in range(50):
    load_batch()
    train_step()
