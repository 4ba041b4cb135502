"""Opens windows through two copies of the library. Usage: api_copies.py OTHER_LIBRARY STEP...

The steps, in any order, are `cuda`, `import`, `load` (the other library) and `early` (a window before CUDA).
"""

import ctypes
import sys

for step in sys.argv[2:]:
    if step == "load":
        other = ctypes.CDLL(sys.argv[1])
        other.cuwake_last_error.restype = ctypes.c_char_p
    elif step == "cuda":
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    else:
        import cuwake

        if step == "early":
            cuwake.window("early").open().close()

from scenario import Gpu, fails, same

gpu, index = Gpu(), ctypes.c_uint32()
gpu.spin(blocks=9)
with cuwake.window("python"):
    same(other.cuwake_window_open(b"refused", None, ctypes.byref(index)), 2)
    assert b'"python"' in other.cuwake_last_error()
    gpu.spin(blocks=1)
same(other.cuwake_window_open(b"other", None, ctypes.byref(index)), 0)
with fails("WINDOW_OPEN", '"other"'):
    cuwake.window().open()
gpu.spin(blocks=2)
same((other.cuwake_step(), cuwake.step()), (1, 2))
same(other.cuwake_window_close(index), 0)
gpu.spin(blocks=9)
gpu.synchronize()
