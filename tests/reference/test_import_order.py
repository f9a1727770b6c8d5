"""onnxruntime-genai in the same process, imported before or after ortgen."""

import subprocess
import sys

import pytest

SCRIPT = """
import importlib, sys
for name in sys.argv[2:] * 2:
    og = importlib.import_module(name)
    model = og.Model(sys.argv[1])
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens([5, 6, 7])
    generator.generate_next_token()
    print(generator.get_next_tokens()[0])
    del generator, model
"""


@pytest.mark.parametrize("order", [("ortgen", "onnxruntime_genai"), ("onnxruntime_genai", "ortgen")])
def test_both_work_and_exit_cleanly(tiny_fp32, tiny_oracle, order):
    command = [sys.executable, "-c", SCRIPT, tiny_fp32, *order]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert [int(token) for token in result.stdout.split()] == tiny_oracle.greedy([5, 6, 7], 1) * 4
