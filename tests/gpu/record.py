"""Makes a raw recording of one process, for `cargo xtask replay`.

Usage: record.py NAME.cupti.xz COMMAND...
"""

import json
import sys
from pathlib import Path

from harness import CUWAKE, PROGRAMS, execute

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    checks = {check["name"]: check for check in json.loads(execute(CUWAKE, "doctor", "--json").stdout)["checks"]}
    done = execute(
        *sys.argv[2:],
        CUDA_INJECTION64_PATH=PROGRAMS / "libtap.so",
        NVTX_INJECTION64_PATH=PROGRAMS / "libtap.so",
        TAP_CUPTI=checks["cupti"]["path"],
        TAP_GPU=checks["gpus"]["found"],
        TAP_OUTPUT=Path(sys.argv[1]).resolve(),
    )
    print(done.stdout, end="")
