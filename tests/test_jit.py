import os
import subprocess
import sys

PROGRAM = """
import math, sys
import numpy as np
from unpooled.jit import kernel

@kernel
def powers(count):
    if count < 0:
        raise ValueError("negative")
    found = np.empty(count)
    for at in range(count):
        found[at] = math.exp(at) + 1
    return found

try:
    powers(-1)
except ValueError:
    print(powers(1)[0], len(powers.stats.cache_hits), "numba.np.linalg" in sys.modules)
"""


def test_a_cached_kernel_runs_without_the_compiler_until_its_file_changes(tmp_path):
    path, environment = tmp_path / "program.py", os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def run():
        return subprocess.check_output([sys.executable, path], env=environment, text=True).strip()

    path.write_text(PROGRAM)
    assert [run(), run()] == ["2.0 0 True", "2.0 1 False"]
    path.write_text(PROGRAM.replace("+ 1", "+ 10"))  # the same bytecode
    assert run() == "11.0 0 True"
