"""Sharing a process: with threads, with the onnxruntime package, across a fork and through exit."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import ortgen as og
from support.generation import greedy
from support.system import needs_fork

PRELUDE = """
import os, sys, threading
def generate(model):
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens([5, 6, 7])
    generator.generate_next_token()
    return generator
"""


def run_script(script, *arguments, **variables):
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)


def test_threads_share_one_stock_model(tiny_fp32, tiny_oracle):
    model = og.Model(tiny_fp32, threads=1, tuned=False)
    prompts = [[n, n + 1, n + 2] for n in range(10, 18)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: greedy(model, prompt, 6), prompts))
    assert results == [tiny_oracle.greedy(prompt, 6) for prompt in prompts]


@pytest.mark.parametrize("imports", ["onnxruntime, ortgen as og", "ortgen as og"])
def test_exit_is_clean_beside_onnxruntime_with_work_in_flight(tiny_fp32, imports):
    script = f"""
import {imports}
model = og.Model(sys.argv[1], threads=2, tuned=False)
import onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx")
og.set_log_callback(lambda entry: None)
og.set_log_options(enabled=True, model_logits=True)
kept = generate(model)
def forever():
    while True:
        generate(model)
threading.Thread(target=forever, daemon=True).start()
generate(model)
"""
    result = run_script(script, tiny_fp32)
    assert (result.returncode, result.stderr) == (0, "")


@needs_fork
def test_after_a_fork_a_model_works_or_raises(tiny_fp32):
    script = """
import ortgen as og
single, threaded = (og.Model(sys.argv[1], threads=threads, tuned=False) for threads in (1, 2))
generate(threaded)
if os.fork() == 0:
    generate(single)
    try:
        generate(threaded)
    except RuntimeError as error:
        print(error)
    del threaded
    generate(og.Model(sys.argv[1], threads=2, tuned=False))
    sys.exit(0)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    result = run_script(script, tiny_fp32, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (result.returncode, result.stderr) == (0, "")
    assert "before a fork" in result.stdout


def test_the_library_can_be_named_and_telemetry_is_off(tmp_path):
    script = """
import ctypes
from ortgen.runtime.library import library_path, load_runtime
try:
    load_runtime()
except RuntimeError as error:
    print(error)
del os.environ["ONNXRUNTIME_SHARED_LIBRARY_PATH"]
os.environ["ONNXRUNTIME_SHARED_LIBRARY_PATH"] = str(library_path())
load_runtime()
getenv = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).getenv
getenv.restype = ctypes.c_char_p
print(getenv(b"ORT_DISABLE_TELEMETRY"))
"""
    result = run_script(script, ONNXRUNTIME_SHARED_LIBRARY_PATH=str(tmp_path / "absent.so"), ORT_DISABLE_TELEMETRY=None)
    failure, telemetry = result.stdout.splitlines()
    assert failure.startswith(f"cannot load ONNX Runtime: {tmp_path}")
    assert telemetry == "b'1'"


def test_an_operator_that_the_runtime_lacks_is_named_with_the_remedy(tiny_fp32, tmp_path):
    folder = shutil.copytree(tiny_fp32, tmp_path / "model")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    node = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    node.op_type = "AttentionOfNextYear"
    onnx.save(model, folder / "model.onnx")
    with pytest.raises(og.OrtException, match=r"ONNX Runtime 1\.\S+ has no AttentionOfNextYear: upgrade it"):
        og.Model(folder)
