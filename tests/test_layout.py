import json
import os
import subprocess
import sys

import pytest

PROBE = """
import json, os, sys
from torchpace.worker import layout

def report():
    tensor = layout._libc.malloc(100_000)
    print(json.dumps([layout._stack_pointer()[0] % 4096, tensor % 4096]), flush=True)

litter = [bytes(n) for n in range(600, 600 + int(sys.argv[1]))][::2]
layout.fill_holes()
for seed in range(8):
    if os.fork() == 0:
        layout.run_scattered(seed, report)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(not os.access("/proc/self/syscall", os.R_OK), reason="needs Linux's /proc")
def test_a_seed_decides_the_layout_whatever_the_parent():
    def layouts(litter):
        env = {**os.environ, "PADDING": "x" * litter}
        printed = subprocess.check_output([sys.executable, "-c", PROBE, str(litter)], env=env)
        return [tuple(json.loads(line)) for line in printed.splitlines()]

    one, other = layouts(10), layouts(3000)
    assert one == other
    assert all(len(set(offsets)) > 5 for offsets in zip(*one, strict=True))
