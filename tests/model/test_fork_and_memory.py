"""Child processes, and running out of memory. Each script must end by itself with nothing on stderr."""

import os
import subprocess
import sys

import pytest

from support.system import needs_fork

PRELUDE = """
import multiprocessing, os, signal, sys, threading, warnings
import ortgen as og
warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of forking with threads.

def generate(model, prompt=(5, 6, 7)):
    params = og.GeneratorParams(model)
    params.set_search_options(max_new_tokens=4)
    params.input_ids = list(prompt)
    return list(model.generate(params)[0])

def in_background(work):
    def for_ever():
        while True:
            work()
    threading.Thread(target=for_ever, daemon=True).start()

def in_fork(*checks):
    if os.fork() == 0:
        signal.alarm(60)
        for check in checks:
            try:
                print(check(), flush=True)
            except og.ArgumentError as error:
                print(error, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, "the child hung or crashed"
"""


def run(tmp_path, script, *arguments):
    """The lines that it prints."""
    (tmp_path / "script.py").write_text(PRELUDE + script, encoding="utf-8")
    command = [sys.executable, tmp_path / "script.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


STUCK = """
def stick(work):
    "Leaves another thread inside a pass, until the event that it returns is set."
    inside, release = threading.Event(), threading.Event()
    og.set_log_options(enabled=True, model_logits=True)
    og.set_log_callback(lambda _: (inside.set(), release.wait()))
    thread = threading.Thread(target=work)
    thread.start()
    inside.wait()
    og.set_log_options(enabled=False)
    return lambda: (release.set(), thread.join())
"""


@pytest.mark.parametrize(("tuned", "threads"), [(True, 2), (False, 1)])
@needs_fork
def test_a_fork_spoils_only_the_model_that_was_running(tiny_fp32, tmp_path, tuned, threads):
    script = f"""
busy, idle = (og.Model(sys.argv[1], threads={threads}, tuned={tuned}) for _ in range(2))
expected = generate(busy)
works = lambda model: lambda: generate(model) == expected
finish = stick(lambda: generate(busy))
in_fork(works(busy), lambda: og.score(busy, [[5, 6]]), works(idle), lambda: works(og.Model(sys.argv[1], threads=2))())
finish()
in_fork(works(busy))
"""
    generating, scoring, *others = run(tmp_path, STUCK + script, tiny_fp32)
    assert "forked while another thread was running a model" in generating == scoring
    assert others == ["True"] * 3


@needs_fork
def test_a_fork_spoils_a_draft_model_that_was_running(tiny_fp32, tmp_path):
    script = """
target, draft = (og.Model(sys.argv[1], threads=1) for _ in range(2))
params = og.GeneratorParams(target)
params.set_speculative_options(draft_model=draft, min_adaptive_k=2)
generator = og.Generator(target, params)
generator.append_tokens([5, 6, 7])
generator.generate_next_token()
finish = stick(generator.generate_next_token)  # Its first pass is the draft model's.
in_fork(lambda: generate(draft))
finish()
"""
    assert "forked while another thread was running a model" in run(tmp_path, STUCK + script, tiny_fp32)[0]


@needs_fork
def test_a_pipeline_survives_a_fork_only_while_idle(tiny_fp32, tmp_path):
    script = """
pipeline = og.Pipeline(sys.argv[1], threads=1)
def reply():
    return pipeline.complete("Hello", max_new_tokens=20, do_sample=False).text
expected = reply()
finish = stick(reply)
in_fork(lambda: reply() == expected)
finish()
in_fork(lambda: reply() == expected)
"""
    busy, idle = run(tmp_path, STUCK + script, tiny_fp32)
    assert "was forked" in busy
    assert idle == "True"


@needs_fork
def test_a_fork_at_any_moment_leaves_a_child_that_ends(tiny_fp32, tmp_path):
    script = """
pipeline = og.Pipeline(sys.argv[1], threads=2)
def reply():
    return pipeline.complete("Hello", max_new_tokens=20, do_sample=False).text
expected = reply()
in_background(reply)
for _ in range(10):
    threading.Event().wait(0.01)
    in_fork(lambda: reply() == expected)
"""
    lines = run(tmp_path, script, tiny_fp32)
    assert len(lines) == 10
    assert all(line == "True" or "was forked" in line for line in lines)


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_multiprocessing(tiny_fp32, tiny_oracle, tmp_path, method):
    script = """
def load_and_generate():
    return [int(token) for token in generate(og.Model(sys.argv[1], threads=2))[3:]]
if __name__ == "__main__":
    kept = og.Model(sys.argv[1], threads=2)
    with multiprocessing.get_context(sys.argv[2]).Pool(1) as pool:
        print(pool.apply(load_and_generate))
"""
    assert run(tmp_path, script, tiny_fp32, method) == [str(tiny_oracle.greedy([5, 6, 7], 4))]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.skipif("ORTGEN_SANITIZED" in os.environ, reason="a sanitizer aborts where operator new would throw")
@pytest.mark.parametrize("tuned", [True, False])
def test_a_failed_allocation_is_an_exception(tiny_fp32, tmp_path, tuned):
    script = f"""
import numpy as np, resource
model = og.Model(sys.argv[1], threads=1, tuned={tuned})
expected, prompts = generate(model), np.full((64, 400), 9, np.int32)
params = og.GeneratorParams(model)
params.set_search_options(batch_size=len(prompts))
generator = og.Generator(model, params)
limits = resource.getrlimit(resource.RLIMIT_AS)
for spare in (1 << shift for shift in range(19, 33)):
    with open("/proc/self/statm") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare, limits[1]))
    try:
        generator.append_tokens(prompts)
        break
    except (MemoryError, og.OrtException):
        print("failed")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert generator.token_count() == 0 and generate(model) == expected
generator.generate_next_token()
print(set(generator.get_next_tokens()) == {{generate(model, prompts[0])[400]}})
"""
    *failures, recovered = run(tmp_path, script, tiny_fp32)
    assert len(failures) >= 2
    assert recovered == "True"
