"""A whole-tuned model that is forked while idle works in the child, on threads of the child's own."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import json, os, signal, sys, warnings
import ortgen as og
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of forking with threads.

def report():
    params = og.GeneratorParams(model)
    params.set_search_options(max_new_tokens=6)
    params.input_ids = [5, 6, 7]
    before = len(os.listdir("/proc/self/task"))
    tokens = [int(token) for token in model.generate(params)[0][3:]]
    print(json.dumps([len(os.listdir("/proc/self/task")) - before, tokens]), flush=True)

def fork(generations):
    global model
    if os.fork() == 0:
        signal.alarm(60)
        report()
        report()
        if generations > 1:
            fork(generations - 1)
        del model  # Joins the new threads.
        os._exit(0)
    assert os.wait()[1] == 0, "the child hung or crashed"

model = og.Model(sys.argv[1], threads=3)
report()
fork(2)
report()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_a_child_and_its_child_each_start_the_helpers_once(tiny_fp32, tiny_oracle):
    result = subprocess.run([sys.executable, "-c", SCRIPT, tiny_fp32], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    started, tokens = zip(*map(json.loads, result.stdout.splitlines()), strict=True)
    assert started == (0, 2, 0, 2, 0, 0)  # The parent, the child twice, the grandchild twice, and the parent again.
    assert tokens == (tiny_oracle.greedy([5, 6, 7], 6),) * 6
